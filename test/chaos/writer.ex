defmodule KafkaClient.Test.Chaos.Writer do
  @moduledoc "Sends a record to every partition at a steady pace, whatever became of the last."

  use GenServer

  alias KafkaClient.Producer
  alias KafkaClient.Test.Chaos.Board
  alias KafkaClient.Test.History

  @interval 100

  def start_link(world, name, options),
    do: GenServer.start_link(__MODULE__, {world, name, options})

  @doc "A unique value for a writer to send now."
  def value(name), do: "#{name} #{System.monotonic_time(:millisecond)} #{System.unique_integer()}"

  @doc "The writer of a value, and the monotonic millisecond at which it was sent."
  def origin(value) do
    [name, sent_at, _serial] = String.split(value)
    {name, String.to_integer(sent_at)}
  end

  @impl true
  def init({world, name, options}) do
    {:ok, producer} = Producer.start_link(options)
    send(self(), :write)
    {:ok, %{world: world, name: name, producer: producer}}
  end

  @impl true
  def handle_info(:write, %{world: world} = state) do
    for partition <- 0..(Board.partitions(world.board) - 1) do
      value = value(state.name)
      History.sending(world.history, state.name, value)
      record = %{topic: world.topic, partition: partition, value: value}
      :ok = Producer.send(state.producer, record, on_completion: &note(world, value, &1))
    end

    Process.send_after(self(), :write, @interval)
    {:noreply, state}
  end

  @impl true
  def terminate(_reason, state), do: Producer.stop(state.producer)

  defp note(world, value, {:ok, partition, offset, _timestamp}),
    do: History.sent(world.history, value, {:ok, {world.topic, partition}, offset})

  # Records that were in flight behind one that timed out share its doubt. Only the hasty writer
  # may time out, and no fault of the schedule is a reason to refuse a record.
  defp note(world, value, {:error, reason}) do
    doubtful? = reason == :timeout or reason =~ "may have been written"
    History.sent(world.history, value, if(doubtful?, do: :unknown, else: :failed))

    if not (doubtful? and value =~ "hasty"),
      do: Board.complain(world.board, :send_failed, %{value: value, reason: reason})
  end
end
