defmodule Bench.Measure.Latency do
  @moduledoc """
  The time from a send to the handler, at a low rate.

  It includes the Java producer and the broker, which are the same for every contender.
  """

  @behaviour Bench.Measure

  alias Bench.{Measure, Meter, Sink, Stats, Trickle}

  @impl true
  def metrics, do: [:median_ms, :p99_ms]

  @impl true
  def conduct(job, in_vm) do
    {{events, warm_at}, sent_at} = Trickle.during(job, in_vm)
    Trickle.verify!(events)

    times =
      for event <- events,
          sent = Map.fetch!(sent_at, {event.partition, event.offset}),
          sent >= warm_at,
          do: (event.at - sent) / 1000

    [%{median_ms: Stats.median(times), p99_ms: Stats.percentile(times, 99)}]
  end

  @impl true
  def measure(job) do
    sink = Sink.tracing(:only)
    Measure.consume(job, sink)
    Meter.await("the first record", fn -> Sink.total(sink) > 0 end)
    Process.sleep(job.warmup_ms)

    warm_at = System.os_time(:microsecond)
    Process.sleep(job.window_ms)
    {Sink.events(sink), warm_at}
  end
end
