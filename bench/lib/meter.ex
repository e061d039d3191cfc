defmodule Bench.Meter do
  @moduledoc "Watches a running contender's sink: waits out the warm-up, then times windows."

  alias Bench.{Sink, Usage}

  @poll_ms 5
  @patience_ms 60_000

  @doc """
  Returns a sample for each of `job.windows` consecutive windows.

  `limit` is the count at which the steady state ends. A contender that would reach it too soon
  gets a shorter warm-up, and then shorter or fewer windows.
  """
  @spec samples(Bench.Job.t(), Sink.t(), pos_integer | :infinity) :: [Bench.Measure.sample()]
  def samples(job, sink, limit) do
    # A busy VM must not delay the readings, and this first one loads their code.
    Process.flag(:priority, :max)
    pids = Usage.own_pids()
    read = fn -> reading(job, sink, pids) end
    read.()

    await("the first record", fn -> Sink.total(sink) > 0 end)
    warm_up(job, sink, limit)

    case windows(job.windows, read.(), %{job: job, sink: sink, limit: limit, read: read}) do
      [] -> raise "the topic ran out before it could be timed: raise --scale"
      samples -> Enum.map(samples, &Map.put(&1, :rss_mb, Usage.peak_rss_mb(pids)))
    end
  end

  @doc "Polls until `done?` holds. Raises, naming `what`, if that takes too long."
  @spec await(String.t(), (-> boolean)) :: :ok
  def await(what, done?) do
    poll(@patience_ms, done?)
    if done?.(), do: :ok, else: raise("waited #{@patience_ms} ms for #{what}")
  end

  @spec now_ms() :: float
  def now_ms, do: System.monotonic_time(:microsecond) / 1000

  defp warm_up(job, _sink, :infinity), do: Process.sleep(job.warmup_ms)

  defp warm_up(job, sink, limit) do
    started = now_ms()

    poll(job.warmup_ms, fn ->
      count = Sink.total(sink)
      needed = count / max(now_ms() - started, 1) * job.window_ms
      count > limit / 8 and count + needed > limit
    end)
  end

  defp windows(left, first, %{limit: limit}) when left == 0 or first.count >= limit, do: []

  defp windows(left, first, %{job: job, sink: sink, limit: limit} = meter) do
    share = if limit == :infinity, do: :infinity, else: div(limit - first.count, left)
    poll(job.window_ms / job.windows, fn -> Sink.total(sink) - first.count > share end)
    await("more records", fn -> Sink.total(sink) > first.count end)
    last = meter.read.()
    [sample(first, last) | windows(left - 1, last, meter)]
  end

  defp sample(first, last) do
    records = last.count - first.count
    ms = last.ms - first.ms

    %{
      rate: records / ms * 1000,
      cpu_ns: (last.cpu - first.cpu) / records,
      broker_cores: (last.broker_cpu - first.broker_cpu) / (ms * 1.0e6),
      window_ms: ms
    }
  end

  defp reading(job, sink, pids) do
    broker_cpu = Usage.cpu_ns([job.broker.os_pid])
    cpu = Usage.cpu_ns(pids)
    %{broker_cpu: broker_cpu, cpu: cpu, count: Sink.total(sink), ms: now_ms()}
  end

  defp poll(ms, done?), do: poll_until(now_ms() + ms, done?)

  defp poll_until(deadline, done?) do
    unless done?.() or now_ms() >= deadline do
      Process.sleep(@poll_ms)
      poll_until(deadline, done?)
    end
  end
end
