defmodule Bench.Usage do
  @moduledoc "CPU time and memory of operating system processes, read from Linux's `/proc`."

  @type os_pid :: pos_integer

  # The kernel reports CPU time in hundredths of a second on every architecture.
  @tick_ns 10_000_000

  @doc "This VM and the programs behind its ports, such as the Java port's JVM."
  @spec own_pids() :: [os_pid]
  def own_pids do
    children =
      for port <- Port.list(),
          {:os_pid, pid} when is_integer(pid) and pid > 0 <- [Port.info(port, :os_pid)],
          do: pid

    [String.to_integer(System.pid()) | children]
  end

  @doc "User and system time, to 10 ms. One read per process, so it is cheap under load."
  @spec cpu_ns([os_pid]) :: non_neg_integer
  def cpu_ns(pids) do
    sum(pids, fn pid ->
      fields = pid |> read("stat") |> String.split(") ") |> List.last()
      [user, system] = fields |> String.split() |> Enum.slice(11, 2)
      (String.to_integer(user) + String.to_integer(system)) * @tick_ns
    end)
  end

  @doc """
  The exact CPU time of the next `ms`, for loads too small for `cpu_ns/1`. A shell takes the
  readings, since they would cost this VM more than an idle client does.
  """
  @spec idle_cpu_ns([os_pid], pos_integer) :: non_neg_integer
  def idle_cpu_ns(pids, ms) do
    read = "grep -Hs . " <> Enum.map_join(pids, " ", &"/proc/#{&1}/task/*/schedstat")
    {output, 0} = System.shell(~s[a=$(#{read}); sleep #{ms / 1000}; echo "$a;$(#{read})"])
    [before, later] = output |> String.split(";") |> Enum.map(&thread_times/1)
    sum(later, fn {thread, ns} -> ns - Map.get(before, thread, 0) end)
  end

  @spec peak_rss_mb([os_pid]) :: float
  def peak_rss_mb(pids) do
    sum(pids, fn pid ->
      [_, kib] = Regex.run(~r/VmHWM:\s+(\d+)/, read(pid, "status"))
      String.to_integer(kib) * 1024 / 1.0e6
    end)
  end

  # Raw, since the file server would queue behind the contender's processes.
  defp read(pid, file), do: File.open!("/proc/#{pid}/#{file}", [:raw], &IO.binread(&1, 4096))

  defp thread_times(text) do
    for [_, thread, ns] <- Regex.scan(~r/(\S+):(\d+) /, text),
        into: %{},
        do: {thread, String.to_integer(ns)}
  end

  defp sum(items, fun), do: items |> Enum.map(fun) |> Enum.sum()
end
