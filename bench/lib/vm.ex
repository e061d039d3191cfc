defmodule Bench.VM do
  @moduledoc "Runs one job in a VM of its own, so that no contender inherits another's state."

  alias Bench.{Contender, Job, Measure}

  @timeout_ms 180_000
  @perf_attach_ms 500

  @doc "Returns what the job's measure does, or raises. With a path, `perf` records the VM."
  @spec run(Job.t(), Path.t() | nil) :: term
  def run(job, perf_data) do
    erl = Path.join(:code.root_dir(), "bin/erl")
    symbols = if perf_data, do: ~w(+JPperf map +JPperf fp), else: []

    {:ok, peer, _node} =
      :peer.start(%{
        connection: :standard_io,
        # The Java client prints its whole configuration there at each start.
        exec: {~c"/bin/sh", charlists(["-c", ~S(exec "$@" 2>"$0"), stderr_log(), erl])},
        args: charlists(symbols ++ ["-pa" | code_paths(job.contender)])
      })

    perf = perf_data && start_perf(peer, perf_data)

    try do
      case :peer.call(peer, Measure, :run, [job], @timeout_ms + job.warmup_ms + job.window_ms) do
        {:ok, outcome} -> outcome
        {:error, message} -> raise message
      end
    catch
      :exit, {reason, _call} ->
        raise "the VM gave no answer (#{inspect(reason)}): see #{stderr_log()}"
    after
      if Process.alive?(peer), do: :peer.stop(peer)
      if perf, do: Task.await(perf, @timeout_ms)
    end
  end

  defp code_paths(contender) do
    client =
      case contender.side do
        :java_port -> Contender.java_port_paths()
        :ours -> [Mix.Project.compile_path()]
        _other -> []
      end

    elixir = for app <- [:elixir, :logger], do: Application.app_dir(app, "ebin")
    [Mix.Project.consolidation_path(), own_ebin()] ++ elixir ++ client
  end

  # Attaching leaves the VM's boot out of the profile. `perf` ends when the VM does.
  defp start_perf(peer, path) do
    pid = :peer.call(peer, System, :pid, [])
    task = Task.async(fn -> System.cmd("perf", ["record", "-g", "-o", path, "-p", pid]) end)
    Process.sleep(@perf_attach_ms)
    task
  end

  defp own_ebin, do: Path.join(Mix.Project.build_path(), "bench/ebin")
  defp stderr_log, do: Path.join(Mix.Project.build_path(), "bench/stderr.log")
  defp charlists(strings), do: Enum.map(strings, &String.to_charlist/1)
end
