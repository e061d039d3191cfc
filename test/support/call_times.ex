defmodule KafkaClient.Test.CallTimes do
  @moduledoc """
  How long calls keep a normal scheduler. Both measures take over the whole VM.

  `:erlang.system_monitor/2` goes by the wall clock, so it also reports a scheduler that the
  operating system set aside. Tracing in the thread's CPU time tells a slow call from that.
  """

  @doc """
  Runs `work` under the system monitor. Returns the milliseconds of each long turn of a process,
  whatever it spent them on.
  """
  def long_schedules(work) do
    monitor = Task.async(fn -> collect([]) end)
    :erlang.system_monitor(monitor.pid, long_schedule: 1)
    work.()
    :erlang.system_monitor(:undefined)
    finish(monitor)
  end

  @doc """
  Runs `work` and times every call of a module's functions, until it returns, moves to a dirty
  scheduler or collects garbage. Returns `%{name => {calls, calls over 1 ms, longest in µs}}`.
  """
  def cpu_times(module, work) do
    tracer = Task.async(fn -> trace(%{}, %{}) end)
    events = [:call, :arity, :return_to, :running, :garbage_collection]
    Code.ensure_loaded!(module)
    :erlang.trace_pattern({module, :_, :_}, true, [:local])
    :erlang.trace(:all, true, [:cpu_timestamp, :timestamp, {:tracer, tracer.pid} | events])
    work.()
    :erlang.trace(:all, false, [:cpu_timestamp, :all])
    :erlang.trace_pattern({module, :_, :_}, false, [:local])
    delivery = :erlang.trace_delivered(:all)
    receive do: ({:trace_delivered, :all, ^delivery} -> finish(tracer))
  end

  defp finish(task) do
    send(task.pid, :finish)
    Task.await(task, :infinity)
  end

  defp collect(turns) do
    receive do
      {:monitor, _process, :long_schedule, info} -> collect([info[:timeout] | turns])
      :finish -> turns
    end
  end

  defp trace(open, times) do
    receive do
      {:trace_ts, pid, event, place, time} ->
        {call, open} = Map.pop(open, pid)
        open = if event == :call, do: Map.put(open, pid, {elem(place, 1), time}), else: open
        trace(open, count(times, call, time))

      :finish ->
        times
    end
  end

  defp count(times, nil, _ended), do: times

  defp count(times, {name, began}, ended) do
    time = :timer.now_diff(ended, began)
    {calls, slow, longest} = Map.get(times, name, {0, 0, 0})
    Map.put(times, name, {calls + 1, slow + if(time > 1000, do: 1, else: 0), max(longest, time)})
  end
end
