defmodule Bench.Measure.Idle do
  @moduledoc "What a consumer costs once it has read everything and nothing more arrives."

  @behaviour Bench.Measure

  alias Bench.{Measure, Meter, Sink, Usage}

  @impl true
  def metrics, do: [:idle_ms_per_s, :rss_mb]

  @impl true
  def conduct(job, in_vm), do: in_vm.(job)

  @impl true
  def measure(%{cell: %{data: data}} = job) do
    sink = Sink.counting(data.partitions)
    Measure.consume(job, sink)
    Meter.await("every record", fn -> Sink.total(sink) == data.records end)
    Sink.verify!(sink)
    Process.sleep(job.warmup_ms)

    pids = Usage.own_pids()
    # Heartbeats and commits come every 3 to 5 seconds, so a shorter window could miss them.
    ms = 8 * job.window_ms
    [%{idle_ms_per_s: Usage.idle_cpu_ns(pids, ms) / ms / 1000, rss_mb: Usage.peak_rss_mb(pids)}]
  end
end
