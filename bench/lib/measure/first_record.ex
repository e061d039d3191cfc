defmodule Bench.Measure.FirstRecord do
  @moduledoc """
  The time from starting a consumer to its first record.

  The VM's second consumer is the one timed: the first loads the code, as a release does at boot.
  """

  @behaviour Bench.Measure

  alias Bench.{Measure, Meter, Sink}

  @impl true
  def metrics, do: [:first_record_ms]

  @impl true
  def conduct(job, in_vm), do: in_vm.(job)

  @impl true
  def measure(job) do
    start(job)
    [%{first_record_ms: start(job)}]
  end

  defp start(job) do
    sink = Sink.tracing(:only)
    started = System.os_time(:microsecond)
    Measure.consume(job, sink)
    Meter.await("every record", fn -> Sink.total(sink) == job.cell.data.records end)
    (hd(Sink.events(sink)).at - started) / 1000
  end
end
