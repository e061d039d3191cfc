defmodule KafkaClient.Producer.Intake do
  @moduledoc false
  # Puts records into a producer's buffer from the sender's own process.

  alias KafkaClient.Native
  alias KafkaClient.Producer.Record

  @typedoc "Who gets a record's result: the log, a function, or the alias of a `sync_send`."
  @type callback :: nil | (term -> term) | {reference, index :: non_neg_integer}

  @type result :: :ok | {:error, :buffer_size_exceeded} | :closed

  @doc "Makes the calling process's buffer known to senders."
  @spec register(Native.client()) :: :ok
  def register(client) do
    {:ok, _registry} = Registry.register(KafkaClient.Registry, {__MODULE__, self()}, client)
    :ok
  end

  @doc "Without a callback, it waits for room."
  @spec append(GenServer.server(), Record.t(), callback) :: result
  def append(server, record, callback) do
    case locate(server) do
      {:local, pid, client} ->
        case try_append(client, record, callback) do
          # Only the producer's process makes room, so a callback that sends cannot wait for it.
          :full when callback == nil and pid != self() -> await_room(pid, client, record)
          :full -> {:error, :buffer_size_exceeded}
          result -> result
        end

      {:remote, node, server} ->
        :erpc.call(node, __MODULE__, :append, [server, record, callback])

      :closed ->
        :closed
    end
  end

  @doc """
  Appends the records, each with its index for `address`, and sends them without lingering.
  Returns the indexes that did not fit, in rising order.
  """
  @spec append_all(GenServer.server(), [Record.t()], reference) ::
          {:ok, pid, [non_neg_integer]} | :closed
  def append_all(server, records, address) do
    case locate(server) do
      {:local, pid, client} ->
        with {:ok, refused} <- append_each(records, 0, client, address, []) do
          Native.producer_flush(client)
          {:ok, pid, refused}
        end

      {:remote, node, server} ->
        :erpc.call(node, __MODULE__, :append_all, [server, records, address])

      :closed ->
        :closed
    end
  end

  defp append_each([], _index, _client, _address, refused), do: {:ok, Enum.reverse(refused)}

  defp append_each([record | rest], index, client, address, refused) do
    case try_append(client, record, {address, index}) do
      :ok -> append_each(rest, index + 1, client, address, refused)
      :closed -> :closed
      _no_room -> append_each(rest, index + 1, client, address, [index | refused])
    end
  end

  defp try_append(client, record, callback) do
    size = size(callback)

    result =
      with :slow <- Native.producer_send(client, record, callback, size),
           do: Native.producer_send_dirty(client, record, callback, size)

    case result do
      :larger_than_buffer -> {:error, :buffer_size_exceeded}
      :bad_topic -> Record.check_topic!(elem(record, 0))
      result -> result
    end
  end

  # Inside a function, the record stays out of the producer's crash report.
  defp await_room(pid, client, record),
    do: GenServer.call(pid, {:await_room, fn -> try_append(client, record, nil) end}, :infinity)

  defp size(nil), do: 0
  defp size({_address, _index}), do: 80
  # The first counts the words that are copied, and the second the binaries that are kept alive.
  defp size(fun), do: max(:erts_debug.flat_size(fun) * 8, :erlang.external_size(fun))

  # A registry lookup costs as much as the rest of a send, so a sender remembers its last one.
  defp locate(server) do
    pid = GenServer.whereis(server)

    case Process.get(__MODULE__) do
      {:local, ^pid, _client} = known -> known
      _other -> look_up(pid)
    end
  end

  defp look_up(nil), do: :closed
  defp look_up({name, node}), do: {:remote, node, name}
  defp look_up(pid) when node(pid) != node(), do: {:remote, node(pid), pid}

  defp look_up(pid) do
    case Registry.lookup(KafkaClient.Registry, {__MODULE__, pid}) do
      [{^pid, client}] -> remember(pid, client)
      # A process has its name before `init/1` runs.
      [] -> remember(pid, GenServer.call(pid, :client, :infinity))
    end
  end

  defp remember(pid, client) do
    Process.put(__MODULE__, {:local, pid, client})
    {:local, pid, client}
  end
end
