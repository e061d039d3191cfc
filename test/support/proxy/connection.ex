defmodule KafkaClient.Test.Proxy.Connection do
  @moduledoc """
  One connection through the proxy. Each direction has a reader, which applies faults and hooks,
  and a writer, which waits out delays so that the reader can go on. They all end together.
  """

  alias KafkaClient.Test.Proxy.Frame

  # `:gen_tcp.recv/2` refuses lengths above 64 MB.
  @largest_read 16_000_000

  def socket_options,
    do: [:binary, active: false, nodelay: true, buffer: 262_144, exit_on_close: false]

  @doc "Waits for one client, and serves it from the broker at the port `target`."
  def accept(listener, target, settings) do
    with {:ok, client} <- :gen_tcp.accept(listener),
         :ok <- GenServer.call(settings.proxy, {:accepted, settings.broker, listener}, :infinity),
         {:ok, broker} <- :gen_tcp.connect({127, 0, 0, 1}, target, socket_options()) do
      settings = Map.put(settings, :connection, self())
      responses = pipe(broker, client, Map.put(settings, :direction, :response))
      pipe(client, broker, Map.merge(settings, %{direction: :request, responses: responses}))
      Process.sleep(:infinity)
    end

    exit(:shutdown)
  end

  defp pipe(from, to, settings) do
    writer = spawn_link(fn -> write(to) end)
    spawn_link(fn -> read(from, Map.put(settings, :writer, writer)) end)
  end

  defp read(socket, pipe) do
    case next(socket, pipe) do
      {:ok, item} ->
        forward(item, pipe)
        read(socket, pipe)

      {:error, _reason} ->
        forward(:close, pipe)
    end
  end

  defp next(socket, %{framed?: false}), do: :gen_tcp.recv(socket, 0)

  defp next(socket, pipe) do
    with {:ok, <<size::32>>} <- :gen_tcp.recv(socket, 4),
         {:ok, bytes} <- read_exactly(socket, size, []),
         do: {:ok, %{frame(bytes, pipe) | reader: self()}}
  end

  defp read_exactly(_socket, 0, parts), do: {:ok, IO.iodata_to_binary(parts)}

  defp read_exactly(socket, size, parts) do
    with {:ok, part} <- :gen_tcp.recv(socket, min(size, @largest_read)),
         do: read_exactly(socket, size - byte_size(part), [parts, part])
  end

  defp frame(bytes, %{direction: :request} = pipe) do
    request = Frame.request(bytes, pipe.broker, pipe.connection)
    send(pipe.responses, {:request, request})
    request
  end

  # Requests that got no response, being dropped or sent with acks=0, are passed over.
  defp frame(<<correlation_id::32, _::binary>> = bytes, pipe) do
    receive do
      {:request, %{correlation_id: ^correlation_id} = request} ->
        request |> Frame.response(bytes) |> Frame.readdress(pipe.addresses)

      {:request, _unanswered} ->
        frame(bytes, pipe)
    end
  end

  defp forward(item, pipe) do
    api = if is_struct(item, Frame), do: item.api
    question = {:forward, pipe.connection, pipe.direction, api}

    with {:forward, delay, hooks} <- GenServer.call(pipe.proxy, question, :infinity) do
      for output <- apply_hooks(item, hooks), do: send(pipe.writer, {now() + delay, output})
    end
  end

  defp apply_hooks(%Frame{bytes: bytes}, []), do: [[<<byte_size(bytes)::32>>, bytes]]
  defp apply_hooks(bytes_or_close, []), do: [bytes_or_close]

  defp apply_hooks(frame, [hook | hooks]) do
    case hook.(frame) do
      :pass ->
        apply_hooks(frame, hooks)

      %Frame{} = changed ->
        apply_hooks(changed, hooks)

      {:delay, ms} ->
        with :ok <- Process.sleep(ms), do: apply_hooks(frame, hooks)

      :drop ->
        []

      :cut ->
        [:close]

      {:cut, size} ->
        [[<<byte_size(frame.bytes)::32>>, binary_part(frame.bytes, 0, size)], :close]
    end
  end

  defp write(socket) do
    receive do
      {due, output} ->
        Process.sleep(max(due - now(), 0))
        if output == :close, do: exit(:shutdown)
        :gen_tcp.send(socket, output)
        write(socket)
    end
  end

  defp now, do: System.monotonic_time(:millisecond)
end
