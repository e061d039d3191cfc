defmodule Bench.Contenders.Stage do
  @moduledoc "A GenStage consumer, on the default demand, that counts and acks our records."

  alias Bench.Sink

  @spec init({pid, Sink.t()}) :: {:consumer, Sink.t(), keyword}
  def init({producer, sink}), do: {:consumer, sink, subscribe_to: [producer]}

  @spec handle_events([map], term, Sink.t()) :: {:noreply, [], Sink.t()}
  def handle_events([first | rest] = records, _from, sink) do
    report(rest, first.partition, first.offset, 1, sink)
    KafkaClient.Consumer.Poller.ack(records)
    {:noreply, [], sink}
  end

  # Events may mix partitions, so each run of one partition is reported as a batch.
  defp report([%{partition: partition} | rest], partition, offset, count, sink),
    do: report(rest, partition, offset, count + 1, sink)

  defp report(records, partition, offset, count, sink) do
    Sink.consumed(sink, partition, offset, count)
    with [next | rest] <- records, do: report(rest, next.partition, next.offset, 1, sink)
  end
end
