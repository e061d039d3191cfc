defmodule KafkaClient.Test.Chaos.Member.Poller do
  @moduledoc "A `KafkaClient.Consumer.Poller`, whose processor seeks with acks outstanding."

  @behaviour KafkaClient.Test.Chaos.Member

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Chaos.Member
  alias KafkaClient.Test.Chaos.Member.Work
  alias KafkaClient.Test.History

  @impl true
  def start(%{world: world} = place) do
    me = {place.group, {:poller, System.unique_integer([:positive])}}
    processor = spawn_link(fn -> process(world, me) end)
    {:ok, poller} = Poller.start_link([processor: processor] ++ place.options)
    Map.merge(place, %{processor: processor, poller: poller})
  end

  @impl true
  def stop(place) do
    Poller.stop(place.poller)
    Member.kill(place.processor)
  end

  # The poller outlives its processor, to commit and leave.
  @impl true
  def revive(place) do
    Member.kill(place.processor)
    Member.await_exit(place.poller)
    start(place)
  end

  @impl true
  def kill_processor(place), do: revive(place)

  defp process(world, me) do
    receive do
      {poller, notification} ->
        History.notified(world.history, me, notification)

        with {:record, record} <- notification do
          if Work.seek?(world, me, poller, record), do: discard(record.port)
          Work.ack_later(world, me, record)
        end
    end

    process(world, me)
  end

  # What was sent before the seek. One that came after it would show in the history.
  defp discard(port) do
    receive do
      {_poller, {:record, %{port: ^port}}} -> discard(port)
    after
      0 -> :ok
    end
  end
end
