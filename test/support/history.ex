defmodule KafkaClient.Test.History do
  @moduledoc """
  Records what producers and consumers did, from any process, and judges it against a final read
  of the log by an independent client. `test/README.md` lists the anomalies.

  Every value must be unique. A producer is any term. A consumer is `{group, member}`, and an
  anonymous one makes up a group of its own. A group is expected to read each topic that it was
  assigned from the beginning to the end, unless it records a seek.

  Record a send, ack, seek, retry or redelivery just before doing it, and anything else just after it happens.
  """

  alias KafkaClient.Test.History.{Groups, Progress, Writes}
  alias KafkaClient.Test.Resources

  @doc "An empty history, which lasts as long as the caller."
  def new, do: :ets.new(__MODULE__, [:ordered_set, :public, write_concurrency: true])

  @doc "A producer is about to send these values, in this order."
  def sending(history, producer, values),
    do: record(history, {:sending, producer, List.wrap(values)})

  @doc """
  A send ended as `{:ok, {topic, partition}, offset}`, `:failed` or `:unknown`. The last result of a
  value counts, so an aborted transaction can turn it into `:failed`. No result means `:unknown`.
  """
  def sent(history, value, result), do: record(history, {:sent, value, result})

  @doc "Records a consumer's `:assigned`, `:unassigned`, `:record` or `:records` notification."
  def notified(history, consumer, notification)

  def notified(history, consumer, {kind, partitions}) when kind in [:assigned, :unassigned],
    do: record(history, {kind, consumer, partitions})

  def notified(history, consumer, {kind, records}) when kind in [:record, :records],
    do: record(history, {:delivered, consumer, entries(records)})

  def notified(_history, _consumer, _other), do: :ok

  @doc "A consumer is about to ack these records."
  def acking(history, consumer, records),
    do: record(history, {:acking, consumer, entries(records)})

  @doc "These records may be delivered to the consumer once more."
  def retrying(history, consumer, records),
    do: record(history, {:retrying, consumer, entries(records)})

  @doc "A pipeline is about to lose a stage. Each partition may go back once, and repeat in order."
  def redelivering(history, consumer), do: record(history, {:redelivering, consumer})

  @doc "The consumer's next record of the partition will be the first from `offset` on."
  def seeking(history, consumer, tp, offset),
    do: record(history, {:seeking, consumer, tp, offset})

  @doc "A group's commits were read as `%{tp => offset}`. If called at all, call it at the end too."
  def committed(history, group, offsets), do: record(history, {:committed, group, offsets})

  @doc "A fault begins, and nobody owes progress until `healed/1`."
  def fault(history), do: record(history, :fault)

  @doc "No fault is left."
  def healed(history), do: record(history, :healed)

  @doc "Samples the VM's threads, sockets and memory. The last sample is compared with the first."
  def resources(history), do: record(history, {:resources, Resources.collected()})

  @doc "The `{milliseconds, event}` so far, in order."
  def events(history), do: :ets.select(history, [{{:_, :"$1"}, [], [:"$1"]}])

  @doc """
  Judges events against the records of the log. Returns `:anomalies`, a map of each kind found to
  its cases, with the counts of `:deliveries` and `:redeliveries`.

  Options: `:progress_within` (5000 ms after each healing) and `:memory_slack` (64 MB).
  """
  def check(events, log, options \\ []) do
    options = Keyword.validate!(options, progress_within: 5000, memory_slack: 64_000_000)
    log = entries(log)
    untimed = Enum.map(events, &elem(&1, 1))
    {group_anomalies, counts} = Groups.check(untimed, log)

    anomalies =
      Writes.check(untimed, log) ++
        group_anomalies ++
        Progress.check(events, log, options[:progress_within]) ++
        leaks(untimed, options[:memory_slack])

    Map.put(counts, :anomalies, Enum.group_by(anomalies, &elem(&1, 0), &elem(&1, 1)))
  end

  @doc "Checks a history, fails on any anomaly, and returns the result of `check/3`."
  def assert_clean(history, log, options \\ []) do
    report = check(events(history), log, options)

    summary =
      for {kind, cases} <- report.anomalies,
          do:
            "#{kind} (#{length(cases)}): #{inspect(Enum.take(cases, 3), pretty: true, printable_limit: 80)}"

    if summary != [], do: raise(ExUnit.AssertionError, Enum.join(summary, "\n"))
    report
  end

  defp record(history, event) do
    :ets.insert(
      history,
      {System.unique_integer([:monotonic]), {System.monotonic_time(:millisecond), event}}
    )

    :ok
  end

  defp entries(records),
    do: for(r <- List.wrap(records), do: {{r.topic, r.partition}, r.offset, r.value})

  defp leaks(events, memory_slack) do
    samples = for {:resources, sample} <- events, do: sample
    {first, last} = {List.first(samples), List.last(samples)}

    for {resource, slack} <- [threads: 0, sockets: 0, memory: memory_slack],
        samples != [] and last[resource] > first[resource] + slack,
        do: {:leak, %{resource: resource, before: first[resource], after: last[resource]}}
  end
end
