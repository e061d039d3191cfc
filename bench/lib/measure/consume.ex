defmodule Bench.Measure.Consume do
  @moduledoc "The steady rate at which a consumer works through a backlog."

  @behaviour Bench.Measure
  @compile {:no_warn_undefined, :telemetry}

  alias Bench.{Contender, Measure, Meter, Sink}

  # Partitions finish at different times, so the last records come at less than the full rate.
  @steady_share 0.9

  @events [
    [:record, :queue, :start],
    [:record, :queue, :stop],
    [:port, :stop],
    [:records, :handler, :start],
    [:records, :handler, :stop]
  ]

  @impl true
  def metrics, do: [:rate, :cpu_ns, :rss_mb, :broker_cores, :window_ms]

  @impl true
  def conduct(job, in_vm), do: in_vm.(job)

  @impl true
  def measure(%{cell: %{data: data}} = job) do
    if job.cell.telemetry?, do: attach_telemetry()

    sink = Sink.counting(data.partitions)
    Measure.consume(job, sink)
    endless? = Contender.endless?(job.contender)
    limit = if endless?, do: :infinity, else: round(data.records * @steady_share)
    samples = Meter.samples(job, sink, limit)

    Sink.verify!(sink)
    count = Sink.total(sink)

    if count > data.records and not endless?,
      do: raise("consumed #{count} records of #{data.records}")

    samples
  end

  @doc false
  @spec ignore_event([atom], map, map, term) :: :ok
  def ignore_event(_event, _measurements, _metadata, _config), do: :ok

  defp attach_telemetry do
    {:ok, _} = Application.ensure_all_started(:telemetry)
    events = for event <- @events, do: [:kafka_client, :consumer | event]
    :ok = :telemetry.attach_many(__MODULE__, events, &__MODULE__.ignore_event/4, nil)
  end
end
