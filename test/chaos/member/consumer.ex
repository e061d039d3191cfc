defmodule KafkaClient.Test.Chaos.Member.Consumer do
  @moduledoc "A `KafkaClient.Consumer`, which seeks from inside its handler."

  @behaviour KafkaClient.Test.Chaos.Member

  alias KafkaClient.Consumer
  alias KafkaClient.Test.Chaos.Member
  alias KafkaClient.Test.Chaos.Member.Work
  alias KafkaClient.Test.History

  @impl true
  def start(%{world: world} = place) do
    me = {place.group, {:consumer, System.unique_integer([:positive])}}
    own = [name: {:global, me}, handler: &handle(&1, world, me)]
    {:ok, consumer} = Consumer.start_link(own ++ place.options)
    Map.merge(place, %{consumer: consumer, poller: Member.poller_of(consumer)})
  end

  @impl true
  def stop(place), do: Consumer.stop(place.consumer)

  @impl true
  def revive(place) do
    Enum.each([place.poller, place.consumer], &Member.await_exit/1)
    start(place)
  end

  # The poller outlives the consumer, to commit and leave.
  @impl true
  def kill_processor(place) do
    Member.kill(place.consumer)
    revive(place)
  end

  defp handle(notification, world, me) do
    History.notified(world.history, me, notification)

    with {:records, records} <- notification do
      Work.seek?(world, me, {:global, me}, List.last(records))
      Work.handle(world, me, records)
    end
  end
end
