defmodule KafkaClient.Group.ClusterTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Producing

  @patient %{"session.timeout.ms" => 45_000}

  setup_all do
    properties = %{"group.consumer.session.timeout.ms" => 45_000}
    [cluster: start_cluster!(brokers: 3, properties: properties)]
  end

  for {protocol, tags} <- Keyword.delete(protocols(), :eager) do
    @tag [protocol: protocol] ++ tags
    test "#{protocol}: a coordinator's move or crash costs no assignment", context do
      %{cluster: cluster, group: group} = context
      topic = create_topic!(cluster, partitions: 6)
      context = Map.merge(context, %{topic: topic, history: History.new()})
      params = if context.protocol == :kip848, do: %{}, else: @patient
      members = for _ <- 1..2, do: start_consumer!(context, commit_interval: 100, params: params)
      eventually(fn -> assert [[_, _, _], [_, _, _]] = await_shares(members, 6) end)
      before = revokes(context)

      next = rem(Java.Admin.coordinator(cluster, group), 3) + 1
      Java.Admin.move_coordinator(cluster, group, next)
      Java.seed(cluster, topic, 60)
      judge(context, [topic])

      Cluster.kill_broker(cluster, next)
      Java.seed(cluster, topic, 60, first: 60)
      Cluster.start_broker(cluster, next)
      assert judge(context, [topic]).redeliveries == 0
      assert revokes(context) == before
      await_replicas(cluster, "__consumer_offsets")
    end
  end

  test "groups that start during a rolling restart read everything",
       %{cluster: cluster} = context do
    topics = for _ <- 1..20, do: create_topic!(cluster)
    producer = Java.producer(cluster)
    Enum.each(topics, &Java.send_records(producer, &1, ["only"]))

    start = fn ->
      start_poller!(context, group_id: unique("group"), subscriptions: topics, params: @patient)
    end

    pollers =
      Enum.flat_map(1..3, fn broker ->
        restart = Task.async(fn -> Cluster.restart_broker(cluster, broker) end)
        pollers = for _ <- 1..4, do: tap(start.(), fn _ -> Process.sleep(100) end)
        Task.await(restart, :infinity)
        await_replicas(cluster, "__consumer_offsets")
        pollers
      end)

    for poller <- pollers do
      records = receive_records(poller, 20, &Poller.ack/1)
      assert Enum.sort(Enum.map(records, & &1.topic)) == Enum.sort(topics)
      assert Poller.commit(poller) == :ok
    end
  end

  test "a lookup that reaches a former leader is retried, and holds up no other partition",
       %{cluster: cluster} = context do
    [moving, staying] = for it <- [[1, 2], [3]], do: create_topic!(cluster, replicas: [it])
    for topic <- [moving, staying], do: Java.produce(cluster, topic, ["only"])
    proxy = start_proxy!(cluster)
    Proxy.hold(proxy, :request, :list_offsets, broker: 1)
    Proxy.observe(proxy, :response, :list_offsets, broker: 1)

    poller =
      start_poller!(context, servers: Proxy.servers(proxy), subscriptions: [moving, staying])

    assert_receive {:held, lookup}
    assert [%{topic: ^staying}] = receive_records(poller, 1)

    Java.Admin.move_leader(cluster, {moving, 0}, 2)
    # All replicas confirm this, so the former leader knows by then that it is one.
    Java.produce(cluster, moving, ["later"])
    Proxy.release(lookup)
    assert_receive {:frame, %{bytes: answer}}
    [_head, <<_count, 0::32, code::16, _::binary>>] = :binary.split(answer, moving)
    assert code in [_not_leader = 6, _fenced_leader_epoch = 74]
    assert [%{topic: ^moving, offset: 0}] = receive_records(poller, 1)
    refute_received {^poller, {:unassigned, _}}
  end

  test "partitions that stay without a leader get one warning", %{cluster: cluster} = context do
    topic = create_topic!(cluster, replicas: [[1], [3], [3]])
    poller = start_poller!(%{context | topic: topic}, params: @patient)
    await_shares([poller], 3)
    producer = Producing.start_producer!(context.servers)
    Producing.write!(producer, [%{topic: topic, partition: 0}])
    watch_logs()

    Cluster.stop_broker(cluster, 3)
    Producing.send_labelled(producer, %{topic: topic, partition: 1, value: "waited"}, :waited)

    for client <- [poller, producer],
        do:
          assert(assert_log(client, :warning, "no leader") =~ "#{topic} partition 1 (and 1 more)")

    Cluster.start_broker(cluster, 3)
    assert_receive {^poller, {:record, %{value: "waited"}}}
    {:messages, messages} = Process.info(self(), :messages)
    assert for({:log, _, _, line} <- messages, line =~ ~r/#{topic}.*no leader/, do: line) == []
    await_replicas(cluster, "__consumer_offsets")
  end

  defp revokes(context),
    do: Enum.count(History.events(context.history), &match?({_, {:unassigned, _, _}}, &1))

  defp await_replicas(cluster, topic) do
    eventually(fn ->
      Enum.all?(Java.Admin.describe_topic(cluster, topic), &(length(&1.isr) == 3))
    end)
  end
end
