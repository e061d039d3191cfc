defmodule KafkaClient.Engine do
  @moduledoc false
  # What every process that owns a Rust client does with that client's `{:engine, message}`s.

  require Logger

  alias KafkaClient.{Config, Error, Telemetry}

  @type role :: :consumer | :producer | :admin
  @type message ::
          {:report, atom, keyword, keyword, nil | {Logger.level(), String.t()}}
          | {:reply, GenServer.from(), term}
          | {:failed, Error.t()}
          | :stopped

  @doc "Every client bounds the time of its own stop, so its supervisor waits without limit."
  @spec child_spec(module, keyword) :: Supervisor.child_spec()
  def child_spec(module, options),
    do: %{
      id: module,
      start: {module, :start_link, [Config.conceal(options)]},
      shutdown: :infinity
    }

  @doc "Handles a message that is not particular to one kind of client."
  @spec handle(message, role) :: :ok | {:stop, :normal | Error.t()}
  def handle({:report, event, measurements, metadata, log}, role) do
    with {level, line} <- log, do: Logger.log(level, "KafkaClient #{role}: " <> line)
    metadata = Map.new([{:client, self()} | metadata])
    Telemetry.execute([role, event], Map.new(measurements, &measurement/1), metadata)
  end

  def handle({:reply, from, result}, _role), do: GenServer.reply(from, result)
  def handle({:failed, error}, _role), do: {:stop, error}
  def handle(:stopped, _role), do: {:stop, :normal}

  @doc """
  Passes the messages of a client that was told to stop to `handler`, until the client has
  stopped or `timeout` has passed. For `terminate/2`.
  """
  @spec await_stop(non_neg_integer, (term -> term)) :: :ok
  def await_stop(timeout, handler), do: await_until(now() + timeout, handler)

  @doc "Stops a client's process."
  @spec stop(GenServer.server(), timeout) :: :ok | {:error, :not_found}
  def stop(server, timeout) do
    GenServer.stop(server, :normal, timeout)
  catch
    :exit, {:noproc, _} -> {:error, :not_found}
    # It was stopping already.
    :exit, {reason, _} when reason not in [:timeout, :calling_self] -> :ok
  end

  defp await_until(deadline, handler) do
    receive do
      {:engine, :stopped} ->
        :ok

      {:engine, {:failed, error}} ->
        Logger.error("KafkaClient failed while stopping: " <> error.message)

      {:engine, message} ->
        handler.(message)
        await_until(deadline, handler)
    after
      max(deadline - now(), 0) -> :ok
    end
  end

  defp measurement({name, {:duration, nanoseconds}}),
    do: {name, System.convert_time_unit(nanoseconds, :nanosecond, :native)}

  defp measurement(count), do: count

  defp now, do: System.monotonic_time(:millisecond)
end
