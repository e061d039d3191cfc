defmodule Bench.Contenders.OurProducer do
  @moduledoc "Our producer on its default settings, or the Java port's, tuned."

  @behaviour Bench.Contender

  alias Bench.Contenders.Ours
  alias Bench.Sink
  alias KafkaClient.Producer

  @impl true
  def settings(:tuned, cell),
    do: ["linger.ms": 5, "batch.size": 65_536] ++ settings(:defaults, cell)

  def settings(:defaults, %{data: %{codec: :none}}), do: []
  def settings(:defaults, %{data: %{codec: codec}}), do: ["compression.type": "#{codec}"]

  @impl true
  def producer(job, sink) do
    {:ok, producer} = Producer.start_link(Ours.options(job, job.settings, :producer_params))
    {producer, sink}
  end

  @impl true
  def sender({producer, sink}, topic, partition) do
    options = [
      on_completion: fn
        {:ok, ^partition, _offset, _timestamp} -> Sink.produced(sink, partition)
        _failure -> Sink.fault(sink)
      end
    ]

    &Producer.send(producer, %{topic: topic, partition: partition, key: &1, value: &2}, options)
  end

  @impl true
  def sync_send({producer, _sink}, records),
    do: producer |> Producer.sync_send(records) |> Enum.count(&match?({:ok, _}, &1))
end
