defmodule KafkaClient.Test.Chaos.Transactor do
  @moduledoc """
  The Java client, committing and aborting transactions in turn.

  A commit's records can be read only once its markers are written, which the brokers finish before
  they take a record of the next transaction. So that is when the history hears of them.
  """

  use GenServer

  alias KafkaClient.Test.{History, Java}
  alias KafkaClient.Test.Chaos.{Settings, Writer}

  @interval 200

  def start_link(world), do: GenServer.start_link(__MODULE__, world)

  @impl true
  def init(world) do
    send(self(), :commit)
    {:ok, %{world: world, producer: open(world), committed: []}}
  end

  @impl true
  def handle_info(outcome, state) do
    state = transact(state, outcome)
    Process.send_after(self(), if(outcome == :commit, do: :abort, else: :commit), @interval)
    {:noreply, state}
  end

  @impl true
  def terminate(_reason, state), do: Java.close(transact(state, :abort).producer)

  defp open(world) do
    properties = Settings.network(world.timeouts)
    Java.producer(world.cluster, transactional_id: "chaos", properties: properties)
  end

  defp transact(%{world: world, producer: producer} = state, outcome) do
    records =
      for partition <- [0, 0, 1, 1], do: %{partition: partition, value: Writer.value("java")}

    Java.begin(producer)
    places = Java.send_records(producer, world.transactions, records)
    for {value, result} <- state.committed, do: History.sent(world.history, value, result)
    %{state | committed: finish(outcome, state, Enum.zip(records, places))}
  rescue
    # Java gave up, so the outcome is unknown. Its successor ends the transaction.
    RuntimeError ->
      Java.close(state.producer)
      %{state | producer: open(state.world)}
  end

  defp finish(:commit, %{world: world} = state, written) do
    Java.commit(state.producer)

    for {%{value: value}, %{partition: partition, offset: offset}} <- written,
        do: {value, {:ok, {world.transactions, partition}, offset}}
  end

  defp finish(:abort, state, written) do
    for {%{value: value}, _place} <- written,
        do: History.sent(state.world.history, value, :failed)

    Java.abort(state.producer)
    []
  end
end
