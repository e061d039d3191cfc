defmodule KafkaClient.Engine do
  @moduledoc false
  # What every process that owns a Rust client does with that client's `{:engine, message}`s.

  require Logger

  alias KafkaClient.{Config, Deadline, Error, Telemetry}

  @type message ::
          {:report, atom, keyword, keyword, nil | {Logger.level(), String.t()}}
          | {:reply, GenServer.from(), term}
          | {:failed, Error.t()}
          | :stopped

  @doc "Handles a message that is not particular to one kind of client."
  @spec handle(message, Config.role()) :: :ok | {:stop, :normal | Error.t()}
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
  def await_stop(timeout, handler), do: await_until(Deadline.new(timeout), handler)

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
      Deadline.left(deadline) -> :ok
    end
  end

  defp measurement({name, {:duration, nanoseconds}}),
    do: {name, System.convert_time_unit(nanoseconds, :nanosecond, :native)}

  defp measurement(count), do: count
end
