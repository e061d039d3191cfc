defmodule KafkaClient.Test.Chaos.Member.Broadway do
  @moduledoc "A Broadway pipeline with a batcher. Broadway itself replaces whatever is killed."

  @behaviour KafkaClient.Test.Chaos.Member
  @compile {:no_warn_undefined, Broadway}

  import KafkaClient.Test.Wait

  alias KafkaClient.Test.Chaos.Member
  alias KafkaClient.Test.Chaos.Member.{Tap, Work}
  alias KafkaClient.Test.History

  @stages ~w(Processor_default_0 Processor_default_1 Batcher_default BatchProcessor_default_0)

  @impl true
  def start(place) do
    place = Tap.attach(place)
    name = :"chaos_#{System.unique_integer([:positive])}"

    {:ok, _pipeline} =
      Broadway.start_link(__MODULE__,
        name: name,
        context: {place.world, {place.group, name}},
        max_restarts: 100,
        producer: [
          module: {KafkaClient.BroadwayProducer, [notify: place.tap] ++ place.options},
          transformer: {__MODULE__, :tap_message, [place.tap]}
        ],
        processors: [default: [concurrency: 2]],
        batchers: [default: [concurrency: 2, batch_timeout: 100]]
      )

    find_producer(Map.merge(place, %{name: name, producer: nil}))
  end

  @impl true
  def stop(place), do: Broadway.stop(place.name)

  @impl true
  def revive(place), do: find_producer(place)

  @impl true
  def kill_processor(place) do
    victim = Enum.random(@stages)
    History.redelivering(place.world.history, {place.group, place.producer})
    Member.kill(stage(place, victim))
    eventually(fn -> Enum.all?(["Terminator" | @stages], &stage(place, &1)) end)
    place
  end

  # A transformer runs in the producer.
  def tap_message(message, [tap]) do
    send(tap, {self(), {:record, record(message)}})
    message
  end

  # A batch for each partition would be one or two records, and too many to take time over.
  def handle_message(_processor, message, _context), do: %{message | batch_key: :default}

  def handle_batch(_batcher, messages, _info, {world, me}) do
    Work.handle(world, me, Enum.map(messages, &record/1))
    messages
  end

  defp record(message), do: Map.put(message.metadata, :value, message.data)

  defp find_producer(place) do
    eventually(fn ->
      producer = stage(place, "Producer_0")
      poller = producer != place.producer && Member.poller_of(producer)
      poller && Map.merge(place, %{producer: producer, poller: poller})
    end)
  end

  defp stage(place, base), do: Process.whereis(:"#{place.name}.Broadway.#{base}")
end
