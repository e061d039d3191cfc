defmodule KafkaClient.Test.LongTurns do
  @moduledoc """
  What `:erlang.system_monitor/2` sees in a VM whose only scheduler has a core to itself.

  The monitor times a process's whole turn by the wall clock, so a turn that it does not report has
  no NIF call that long. It compares whole milliseconds: it reports every turn over 2 ms, none up to
  1 ms, and those between in proportion.

  Other programs can still take the core, and a host can pause a virtual machine. The kernel counts
  both, and that count is the only excuse for a report. A wait for a lock is not in it.
  """

  alias KafkaClient.Test.OsProcess

  @enforce_keys [:turns, :idle_turns, :set_aside]
  defstruct @enforce_keys

  @doc "The flags for the VM."
  def flags, do: ~w(+S 1 +sbwt none +sbwtdcpu none +sbwtdio none)

  @doc """
  Gives the scheduler one core, and the others to the rest of the VM and to these OS processes.
  Threads inherit their maker's cores, so the engine must be running already.
  """
  def isolate(os_pids) do
    [own | others] = cores("/proc/self")
    if others == [], do: raise("measuring a scheduler takes two cores")
    for os_pid <- [System.pid() | os_pids], do: pin("-acp", others, os_pid)
    pin("-cp", [own], scheduler())
  end

  @doc """
  Runs `work` under the monitor. `:turns` are the reports, and `:set_aside` is the milliseconds for
  which the scheduler was kept from its core.

  A loop without NIFs fills the scheduler's idle time, since the kernel would count the way out of
  each sleep too. Its reports are the machine's own noise, and `:idle_turns` has their number.
  """
  def watch(work) do
    idler = :erlang.spawn_opt(&idle/0, priority: :low)
    thread = scheduler()
    monitor = Task.async(fn -> collect([]) end)
    before = set_aside(thread)
    :erlang.system_monitor(monitor.pid, long_schedule: 1)
    Task.await(Task.async(work), :infinity)
    Process.exit(idler, :kill)
    # Reports pass through the thread that delivers traces, and this waits for it.
    delivery = :erlang.trace_delivered(:all)
    receive do: ({:trace_delivered, :all, ^delivery} -> send(monitor.pid, :finish))
    {idle, turns} = monitor |> Task.await(:infinity) |> Enum.split_with(&(&1[:process] == idler))
    :erlang.system_monitor(:undefined)
    %__MODULE__{turns: turns, idle_turns: length(idle), set_aside: set_aside(thread) - before}
  end

  @doc """
  `:none` for no report. `:excused` if the scheduler was set aside for long enough to bring each
  turn back to 1 ms, and for half a millisecond at least. Otherwise `:long`.
  """
  def verdict(%__MODULE__{turns: []}), do: :none

  def verdict(%__MODULE__{turns: turns, set_aside: set_aside}) do
    excess = Enum.sum(for turn <- turns, do: max(turn[:timeout] - 2, 0.5))
    if excess <= set_aside, do: :excused, else: :long
  end

  defp idle, do: idle()

  defp collect(turns) do
    receive do
      {:monitor, process, :long_schedule, info} -> collect([[process: process] ++ info | turns])
      :finish -> turns
    end
  end

  # The wait in the run queue is in nanoseconds, and what the host stole in hundredths of a second.
  defp set_aside(thread) do
    [_running, waiting, _slices] = String.split(File.read!("/proc/self/task/#{thread}/schedstat"))
    [core | _] = cores("/proc/self/task/#{thread}")
    [_, stolen] = Regex.run(~r/^cpu#{core}(?: \d+){7} (\d+)/m, File.read!("/proc/stat"))
    String.to_integer(waiting) / 1.0e6 + String.to_integer(stolen) * 10
  end

  defp scheduler do
    name = &String.trim(File.read!("/proc/self/task/#{&1}/comm"))
    Enum.find(File.ls!("/proc/self/task"), &(name.(&1) in ["erts_sched_1", "1_scheduler"]))
  end

  defp cores(task) do
    [_, hex] = Regex.run(~r/Cpus_allowed:\s+(\S+)/, File.read!(task <> "/status"))
    bits = hex |> String.replace(",", "") |> String.to_integer(16) |> Integer.digits(2)
    Enum.reverse(for {1, core} <- Enum.with_index(Enum.reverse(bits)), do: core)
  end

  defp pin(flags, cores, id),
    do: OsProcess.run!("taskset", [flags, Enum.join(cores, ","), "#{id}"])
end
