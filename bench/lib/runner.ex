defmodule Bench.Runner do
  @moduledoc "Runs a cell: each round gives every contender a turn, so that drift hits all alike."

  alias Bench.{Broker, Cell, Contender, Data, Job, Measure, Results, VM}

  @min_samples 3
  @jit_warmup_ms 10_000
  @bursty_windows 4
  @saturating [Measure.Consume, Measure.Produce]

  @spec run(Cell.t(), Broker.t(), keyword) :: Results.cell()
  def run(cell, broker, options) do
    Broker.seed(broker, cell.data)
    jobs = for name <- cell.contenders, do: job(cell, Contender.fetch!(name), broker, options)

    # The broker compiles its code for each new kind of work, which would cost the first contender.
    if cell.measure in [Measure.Latency | @saturating] and !options[:perf],
      do: measure(hd(jobs), nil)

    outcomes =
      for round <- 1..cell.rounds,
          job <- turns(jobs, round),
          do: {job.contender.name, measure(job, options[:perf])}

    rows =
      for %{contender: contender} = job <- jobs do
        own = Keyword.get_values(outcomes, contender.name)

        %{
          contender: contender.name,
          ours?: contender.side == :ours,
          settings: job.settings,
          samples: for({:ok, samples} <- own, sample <- samples, do: sample),
          errors: for({:error, message} <- own, uniq: true, do: message)
        }
      end

    %{
      name: cell.name,
      size: cell.data.size,
      metrics: cell.measure.metrics(),
      targets: cell.targets,
      rows: rows
    }
  end

  defp job(cell, contender, broker, options) do
    # The Java port runs once, for as long as the others do in all rounds: its JIT is slow to warm.
    {vms, warmup_ms} =
      if once?(cell, contender), do: {1, @jit_warmup_ms}, else: {cell.rounds, cell.warmup_ms}

    length = if contender.name in cell.bursty, do: @bursty_windows, else: 1

    %Job{
      cell: cell,
      contender: contender,
      broker: broker,
      topic: Data.topic(cell.data),
      warmup_ms: Keyword.get(options, :warmup, warmup_ms),
      window_ms: div(options[:window] * length * cell.rounds, vms),
      windows: ceil(@min_samples / vms),
      settings: Keyword.merge(contender.module.settings(contender.mode, cell), options[:set])
    }
  end

  defp once?(cell, contender),
    do: contender.side == :java_port and cell.measure in @saturating

  defp turns(jobs, round) do
    jobs = Enum.reject(jobs, &(round > 1 and once?(&1.cell, &1.contender)))
    if rem(round, 2) == 0, do: Enum.reverse(jobs), else: jobs
  end

  defp measure(job, perf_data) do
    IO.write(:stderr, ".")
    Broker.warm(job.broker, job.topic)

    {:ok, job.cell.measure.conduct(job, &VM.run(&1, perf_data))}
  rescue
    error -> {:error, Exception.message(error)}
  end
end
