defmodule KafkaClient.Tokens do
  @moduledoc false
  # Runs OAUTHBEARER token providers for the engine, each call in a process of its own, so that a
  # slow or failing one holds up no client's process and a busy client delays no token.

  use GenServer

  alias KafkaClient.Native

  @type provider :: (-> term) | {module, atom, list}

  # The engine cuts longer lives anyway; this keeps the number within its integer.
  @longest_life_ms 1_000_000_000_000

  @spec start_link(term) :: GenServer.on_start()
  def start_link(_arg), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @impl true
  def init(nil) do
    :ok = Native.token_listen()
    {:ok, %{}}
  end

  @impl true
  def handle_info({:engine, {call, limit}}, running) do
    {pid, monitor} = spawn_monitor(fn -> Native.token_reply(call, run(call)) end)
    # The engine words the timeout, so it must see it first.
    timer = Process.send_after(self(), {:overdue, pid}, limit + 100)
    {:noreply, Map.put(running, monitor, {call, timer})}
  end

  def handle_info({:overdue, pid}, running) do
    Process.exit(pid, :kill)
    {:noreply, running}
  end

  def handle_info({:DOWN, monitor, :process, _pid, reason}, running) do
    {{call, timer}, running} = Map.pop!(running, monitor)
    _ = Process.cancel_timer(timer)
    :ok = Native.token_reply(call, {:error, "exited with #{outline(reason)}"})
    {:noreply, running}
  end

  defp run(call) do
    case Native.token_function(call) do
      {module, function, arguments} -> answer(apply(module, function, arguments))
      function -> answer(function.())
    end
  catch
    :error, error -> {:error, "raised #{raised(error, __STACKTRACE__)}"}
    :exit, reason -> {:error, "exited with #{outline(reason)}"}
    :throw, value -> {:error, "threw #{outline(value)}"}
  end

  defp answer({:ok, token, %DateTime{} = expiry}),
    do: answer({:ok, token, DateTime.to_unix(expiry, :millisecond)})

  defp answer({:ok, token, expiry}) when is_binary(token) and is_integer(expiry) do
    life = (expiry - System.os_time(:millisecond)) |> max(0) |> min(@longest_life_ms)
    {:ok, {printable(token), life}}
  end

  defp answer({:error, reason}) when is_binary(reason),
    do: {:error, "failed: " <> printable(reason)}

  defp answer({:error, reason}), do: {:error, "failed: #{outline(reason)}"}
  defp answer(other), do: {:error, "returned #{outline(other)}, not {:ok, token, expires_at}"}

  defp printable(text), do: if(String.valid?(text), do: text, else: "(not UTF-8)")

  # Most exceptions and stack frames print the terms that they met, which here may be secrets.
  defp raised(error, stacktrace) do
    what =
      case Exception.normalize(:error, error, stacktrace) do
        %RuntimeError{message: message} -> "RuntimeError (#{printable(message)})"
        %module{} -> inspect(module)
      end

    case stacktrace do
      [{module, function, arguments, location} | _] ->
        arity = if is_list(arguments), do: length(arguments), else: arguments
        "#{what} at #{Exception.format_stacktrace_entry({module, function, arity, location})}"

      _ ->
        what
    end
  end

  # A term's shape, without any text that it holds.
  defp outline(term) when is_atom(term) or is_number(term), do: inspect(term)
  defp outline(%module{reason: reason}), do: "%#{inspect(module)}{reason: #{outline(reason)}}"
  defp outline(%module{}), do: "%#{inspect(module)}{}"

  defp outline(term) when is_tuple(term),
    do: "{#{term |> Tuple.to_list() |> Enum.map_join(", ", &outline/1)}}"

  defp outline(_term), do: "_"
end
