defmodule KafkaClient.Test.Chaos.Member.GenStage do
  @moduledoc "A `KafkaClient.GenStageProducer` with its default dispatcher, and two consumers."

  @behaviour KafkaClient.Test.Chaos.Member
  @compile {:no_warn_undefined, GenStage}

  alias KafkaClient.GenStageProducer
  alias KafkaClient.Test.Chaos.Member
  alias KafkaClient.Test.Chaos.Member.{Tap, Work}
  alias KafkaClient.Test.History

  @impl true
  def start(place) do
    place = Tap.attach(place)

    # A GenStage has no hook for what it emits. The trace has the notifications too, in their place
    # among the records, so their own messages go where nobody reads them.
    options = [notify: self()] ++ place.options
    {:ok, producer} = Tap.trace(place.tap, fn -> GenStageProducer.start_link(options) end)
    place = Map.merge(place, %{producer: producer, poller: Member.poller_of(producer)})
    Map.put(place, :consumers, [consume(place), consume(place)])
  end

  @impl true
  def stop(place) do
    GenServer.stop(place.producer)
    Enum.each(place.consumers, &Member.kill/1)
  end

  @impl true
  def revive(place) do
    Member.await_exit(place.producer)
    Enum.each(place.consumers, &Member.kill/1)
    start(place)
  end

  @impl true
  def kill_processor(%{consumers: [oldest, survivor]} = place) do
    History.redelivering(place.world.history, {place.group, place.producer})
    Member.kill(oldest)
    %{place | consumers: [survivor, consume(place)]}
  end

  defp consume(%{world: world, group: group, producer: producer}) do
    records = GenStage.stream([{producer, max_demand: 50, cancel: :temporary}])
    spawn_link(fn -> Enum.each(records, &Work.ack_later(world, {group, producer}, &1)) end)
  end
end
