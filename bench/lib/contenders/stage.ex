defmodule Bench.Contenders.Stage do
  @moduledoc "A GenStage consumer, on the default demand, that counts records and calls `ack` on them."

  alias Bench.Sink

  @typep ack :: ([map] -> term)

  @spec init({pid, Sink.t(), ack}) :: {:consumer, {Sink.t(), ack}, keyword}
  def init({producer, sink, ack}), do: {:consumer, {sink, ack}, subscribe_to: [producer]}

  @spec handle_events([map], term, state) :: {:noreply, [], state} when state: {Sink.t(), ack}
  def handle_events([first | rest] = records, _from, {sink, ack} = state) do
    {last, count} = {:lists.last(records), length(records)}

    # A plain run is checked as a peer's batch is.
    if last.partition == first.partition and last.offset == first.offset + count - 1,
      do: Sink.consumed(sink, first.partition, first.offset, count),
      else: report(rest, first.partition, first.offset, 1, sink)

    ack.(records)
    {:noreply, [], state}
  end

  # Events may mix partitions, so each run of one partition is reported as a batch.
  defp report([%{partition: partition} | rest], partition, offset, count, sink),
    do: report(rest, partition, offset, count + 1, sink)

  defp report(records, partition, offset, count, sink) do
    Sink.consumed(sink, partition, offset, count)
    with [next | rest] <- records, do: report(rest, next.partition, next.offset, 1, sink)
  end
end
