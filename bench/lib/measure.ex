defmodule Bench.Measure do
  @moduledoc """
  A kind of measurement.

  `c:measure/1` runs in a fresh VM. `c:conduct/2` runs in the benchmark's own VM, around it: it
  prepares the topic, feeds it if need be, and checks the outcome against the broker.
  """

  alias Bench.Job

  @type metric :: atom
  @type sample :: %{metric => number}

  @doc "The figures to print. Contenders are compared by the first."
  @callback metrics() :: [metric, ...]
  @callback conduct(Job.t(), in_vm :: (Job.t() -> term)) :: [sample]
  @callback measure(Job.t()) :: term

  @doc "The entry point in the fresh VM."
  @spec run(Job.t()) :: {:ok, term} | {:error, String.t()}
  def run(job) do
    for app <- [:logger | job.contender.apps], do: {:ok, _} = Application.ensure_all_started(app)
    Logger.configure(level: :warning)
    caller = self()

    {_pid, monitor} =
      spawn_monitor(fn ->
        send(caller, {:ok, job.cell.measure.measure(job)})
        # The clients are linked to this process, and go down with the VM.
        Process.sleep(:infinity)
      end)

    receive do
      {:ok, _outcome} = result -> result
      {:DOWN, ^monitor, :process, _pid, reason} -> {:error, Exception.format_exit(reason)}
    end
  end

  @doc "Starts the job's consumer as a member of `group`, if it is one that joins a group."
  @spec consume(Job.t(), Bench.Sink.t(), String.t()) :: term
  def consume(job, sink, group \\ Job.unique_name()),
    do: job.contender.module.consume(job, sink, group)
end
