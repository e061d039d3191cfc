defmodule Bench.Measure.SyncSend do
  @moduledoc "The time that one caller waits for a list of records to be acknowledged."

  @behaviour Bench.Measure

  alias Bench.{Data, Meter, Sink, Stats}

  @impl true
  def metrics, do: [:median_ms, :p99_ms]

  @impl true
  defdelegate conduct(job, in_vm), to: Bench.Measure.Produce

  @impl true
  def measure(%{cell: %{data: data, call_size: count}, contender: %{module: module}} = job) do
    client = module.producer(job, Sink.counting(data.partitions))
    value = elem(Data.values(data), 0)

    records =
      for n <- 1..count,
          do: %{
            topic: job.topic,
            partition: rem(n, data.partitions),
            key: Data.key(),
            value: value
          }

    call = fn -> ^count = module.sync_send(client, records) end
    warm_up = repeat(call, Meter.now_ms() + job.warmup_ms)
    times = repeat(call, Meter.now_ms() + job.window_ms)

    sample = %{median_ms: Stats.median(times), p99_ms: Stats.percentile(times, 99)}
    {[sample], (length(warm_up) + length(times)) * count}
  end

  defp repeat(call, deadline) do
    {microseconds, _count} = :timer.tc(call)
    [microseconds / 1000 | if(Meter.now_ms() < deadline, do: repeat(call, deadline), else: [])]
  end
end
