defmodule Bench.Measure.Rebalance do
  @moduledoc """
  How long a partition goes unhandled when it moves to a member that has just joined.

  That is the time from the old owner's last record to the new owner's first, under steady
  traffic. It includes up to one gap between two of the partition's records.
  """

  @behaviour Bench.Measure

  alias Bench.{Job, Measure, Meter, Sink, Stats, Trickle}

  @impl true
  def metrics, do: [:moved_wait_ms, :repeated]

  @impl true
  def conduct(job, in_vm) do
    {events, _sent_at} = Trickle.during(job, in_vm)
    Trickle.verify!(events)

    waits =
      for {_partition, events} <- Enum.group_by(events, & &1.partition),
          {old, [first | _]} <- [Enum.split_with(events, &(&1.member == :old))],
          do: (first.at - List.last(old).at) / 1000

    distinct = Enum.uniq_by(events, &{&1.partition, &1.offset})
    [%{moved_wait_ms: Stats.median(waits), repeated: length(events) - length(distinct)}]
  end

  @impl true
  def measure(%{cell: %{data: %{partitions: partitions}}} = job) do
    group = Job.unique_name()
    old = join(job, group, :old, partitions)
    new = join(job, group, :new, div(partitions, 2))
    Sink.events(old) ++ Sink.events(new)
  end

  defp join(job, group, member, partitions) do
    sink = Sink.tracing(member)
    Measure.consume(job, sink, group)

    Meter.await("records of #{partitions} partitions at the #{member} member", fn ->
      length(Enum.uniq_by(Sink.events(sink), & &1.partition)) >= partitions
    end)

    sink
  end
end
