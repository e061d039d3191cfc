defmodule Bench.Trickle do
  @moduledoc "Slow, steady traffic from the Java client, to each partition in turn."

  alias Bench.{Broker, Data, Job, Sink}

  @pause_ms 1

  @doc """
  Runs the job on a new topic that is being fed. Returns its outcome, and the time at which each
  `{partition, offset}` was sent.
  """
  @spec during(Job.t(), (Job.t() -> outcome)) :: {outcome, %{{integer, integer} => integer}}
        when outcome: term
  def during(job, in_vm) do
    Broker.with_topic(job.broker, job.cell.data.partitions, fn topic ->
      job = %{job | topic: topic}
      feeder = Task.async(fn -> feed(Broker.writer(job.broker, topic), job.cell.data) end)

      try do
        outcome = in_vm.(job)
        send(feeder.pid, :stop)
        {outcome, Task.await(feeder)}
      after
        Task.shutdown(feeder)
      end
    end)
  end

  @doc "Raises unless each partition's records were seen from its start, with none missing."
  @spec verify!([Sink.event()]) :: :ok
  def verify!(events) do
    for {partition, offsets} <- Enum.group_by(events, & &1.partition, & &1.offset),
        length(Enum.uniq(offsets)) != Enum.max(offsets) + 1,
        do: raise("records of partition #{partition} were skipped")

    :ok
  end

  defp feed(write, data) do
    value = elem(Data.values(data), 0)
    feed(&write.(&1, value), data.partitions, 0, %{})
  end

  defp feed(write, partitions, n, sent_at) do
    partition = rem(n, partitions)
    sent_at = Map.put(sent_at, {partition, div(n, partitions)}, System.os_time(:microsecond))
    write.(partition)

    receive do
      :stop -> sent_at
    after
      @pause_ms -> feed(write, partitions, n + 1, sent_at)
    end
  end
end
