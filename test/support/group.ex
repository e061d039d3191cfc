defmodule KafkaClient.Test.Group do
  @moduledoc """
  Our own consumers as members of a test's group, with quick heartbeats.

  A `protocol` is `:eager`, `:cooperative` or `:kip848`. Besides a consumer's options, each call
  takes `:protocol` (default `:eager`) and `:params`, which are added to its `:consumer_params`.
  Members are neither linked to the test nor restarted.
  """

  import ExUnit.Assertions
  import ExUnit.Callbacks
  import KafkaClient.Test.Wait

  alias KafkaClient.Consumer
  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.{History, Java}

  @classic %{"heartbeat.interval.ms" => 100, "session.timeout.ms" => 10_000}

  @doc "Each protocol, with the tags that its tests need."
  def protocols, do: [eager: [], cooperative: [], kip848: [min_kafka: "4.0"]]

  @doc "A protocol's settings, which Java and librdkafka take too but for the assignor's name."
  def params(:eager), do: @classic
  def params(:kip848), do: %{"group.protocol" => "consumer"}

  def params(:cooperative),
    do: Map.put(@classic, "partition.assignment.strategy", "cooperative-sticky")

  @doc "Gives the group 2 s sessions, and returns the params that its members need for that."
  def short_session(%{protocol: :kip848, cluster: cluster, group: group}) do
    Java.Admin.alter_configs(cluster, {:group, group}, %{"consumer.session.timeout.ms" => 2000})
    %{}
  end

  def short_session(_context), do: %{"session.timeout.ms" => 2000}

  @doc "The options of a member of the context's group that reads the context's topic."
  def options(context, options \\ []) do
    {protocol, options} = Keyword.pop(options, :protocol, context[:protocol] || :eager)
    {params, options} = Keyword.pop(options, :params, %{})

    Keyword.merge(
      [
        servers: context.servers,
        group_id: context.group,
        subscriptions: [context.topic],
        consumer_params: Map.merge(params(protocol), params)
      ],
      options
    )
  end

  @doc "Starts a poller whose processor is the caller."
  def start_poller!(context, options \\ []),
    do: start!(Poller, options(context, [processor: self()] ++ options))

  @doc "Starts a consumer that records in `context.history`, and calls `:each` for every batch."
  def start_consumer!(%{history: history} = context, options \\ []) do
    {each, options} = Keyword.pop(options, :each, fn _records -> :ok end)
    member = {context.group, make_ref()}

    handler = fn notification ->
      History.notified(history, member, notification)

      with {:records, records} <- notification do
        each.(records)
        History.acking(history, member, records)
      end
    end

    start!(Consumer, options(context, [handler: handler] ++ options))
  end

  @doc "The partitions that one of our members has now, sorted."
  def owned(member), do: member |> Poller.stats() |> Map.keys() |> Enum.sort()

  @doc "Waits until our members have `total` partitions between them, and each has some."
  def await_shares(members, total) do
    eventually(fn ->
      shares = Enum.map(members, &owned/1)
      all = Enum.concat(shares)
      assert {length(all), length(Enum.uniq(all))} == {total, total}
      refute [] in shares
      shares
    end)
  end

  @doc "The group's commits, as Java sees them."
  def committed(context), do: Java.Admin.committed_offsets(context.cluster, context.group)

  @doc "Writes to every partition of `%{topic => partition_count}` each 20 ms, until `stop_traffic/1`."
  def start_traffic(context, topics) do
    Task.async(fn -> write(Java.producer(context.cluster), topics, 0) end)
  end

  def stop_traffic(traffic) do
    send(traffic.pid, :stop)
    Task.await(traffic, :infinity)
  end

  @doc "Waits for the group's lag to reach 0, and has the checker judge its history."
  def judge(%{cluster: cluster, history: history} = context, topics) do
    ends = for t <- topics, entry <- Java.Admin.end_offsets(cluster, t), into: %{}, do: entry
    eventually(fn -> assert Map.take(committed(context), Map.keys(ends)) == ends end)
    History.committed(history, context.group, committed(context))
    log = Enum.flat_map(topics, &Java.read(cluster, &1))
    report = History.assert_clean(history, log)
    assert log != [] and report.deliveries - report.redeliveries == length(log)
    report
  end

  defp start!(module, options),
    do: start_supervised!({module, options}, id: make_ref(), restart: :temporary)

  defp write(producer, topics, round) do
    for {topic, partitions} <- topics do
      records = for p <- 0..(partitions - 1), do: %{partition: p, value: "#{topic} #{p} #{round}"}
      Java.send_records(producer, topic, records)
    end

    receive do
      :stop -> Java.close(producer)
    after
      20 -> write(producer, topics, round + 1)
    end
  end
end
