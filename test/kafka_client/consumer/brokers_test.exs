defmodule KafkaClient.Consumer.BrokersTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Error

  # The tests take turns on this cluster, and each leaves all its brokers running.
  setup_all do
    properties = %{"quota.window.num" => 2, "broker.session.timeout.ms" => 6000}
    [cluster: start_cluster!(brokers: 3, racks: ["a", "b", "c"], properties: properties)]
  end

  setup %{cluster: cluster} do
    {proxy, servers} = proxied(cluster)
    [proxy: proxy, proxied: servers]
  end

  describe "leader moves" do
    test "under traffic they lose and repeat nothing", %{cluster: cluster} do
      topic = create_topic!(cluster, replicas: [[1, 2, 3], [2, 3, 1], [3, 1, 2]])
      poller = start_poller!(cluster, [topic], max_unacked_records: 50)

      records =
        Enum.flat_map(0..5, fn round ->
          Java.seed(cluster, topic, 900, first: round * 900)

          Java.Admin.move_leader(
            cluster,
            {topic, rem(round, 3)},
            rem(round + 1 + div(round, 3), 3) + 1
          )

          consume(poller, 600)
        end)

      assert as_read(records ++ consume(poller, 1800)) == Java.read(cluster, topic)
      refute_records(poller)
    end

    @tag min_kafka: "3.7"
    test "the old leader's hint is followed while metadata is stale", context do
      %{cluster: cluster, proxy: proxy} = context
      topic = seeded_topic!(cluster, 1, replicas: [[1, 2, 3]])
      Proxy.observe(proxy, :response, :metadata)
      poller = start_poller!(context.proxied, [topic])
      consume_all(poller)

      stale = await_metadata_of(topic)
      Proxy.hook(proxy, :response, :metadata, &%{&1 | bytes: <<&1.correlation_id::32>> <> stale})
      Java.Admin.move_leader(cluster, {topic, 0}, 2)
      Java.produce(cluster, topic, ["hinted"])
      assert values(consume(poller, 1)) == ["hinted"]
    end

    for {way, moves} <- ["on to a third broker": [3], "away and back": [3, 2]] do
      test "a move #{way} while the first is being checked does not trap it", context do
        %{cluster: cluster, proxy: proxy} = context
        topic = seeded_topic!(cluster, 10, replicas: [[1, 2, 3]])
        poller = start_poller!(context.proxied, [topic])
        consume_all(poller)

        Proxy.observe(proxy, :request, :offset_for_leader_epoch)
        Proxy.hold(proxy, :request, :offset_for_leader_epoch, broker: 2)
        Java.Admin.move_leader(cluster, {topic, 0}, 2)
        assert_receive {:held, check}
        Java.seed(cluster, topic, 10, first: 10)
        for broker <- unquote(moves), do: Java.Admin.move_leader(cluster, {topic, 0}, broker)
        Java.seed(cluster, topic, 10, first: 20)
        Proxy.release(check)

        # Well before a request's timeout could have freed it.
        assert_receive {^poller, {:record, first}}, 10_000
        assert values([first | consume(poller, 19)]) == Enum.map(10..29, &to_string/1)
        refute_records(poller)

        epochs = claimed_epochs()
        assert epochs == Enum.sort(epochs) and List.last(epochs) > hd(epochs)
      end
    end

    test "a silent leader is left long before its requests time out", context do
      %{cluster: cluster, proxy: proxy} = context
      topic = seeded_topic!(cluster, 1, replicas: [[1, 2, 3]])
      poller = start_poller!(context.proxied, [topic], params: %{"request.timeout.ms" => 600_000})
      consume_all(poller)

      Proxy.blackhole(proxy, broker: 1)
      Java.Admin.move_leader(cluster, {topic, 0}, 2)
      Java.produce(cluster, topic, ["moved"])
      assert values(consume(poller, 1)) == ["moved"]
    end
  end

  test "a broker that cannot be reached holds up only its own partitions", context do
    %{cluster: cluster, proxy: proxy} = context
    topic = seeded_topic!(cluster, 4, replicas: [[1], [2]])
    Proxy.refuse(proxy, broker: 1)
    poller = start_poller!(context.proxied, [topic])

    assert_receive {^poller, {:assigned, [_, _]}}
    assert offsets(consume(poller, 2), 1) == [0, 1]
    refute_receive {^poller, :caught_up}
    Proxy.heal(proxy)
    assert offsets(consume_all(poller), 0) == [0, 1]
  end

  test "client.rack reads from that rack's replica, and from the leader once it is gone",
       context do
    %{cluster: cluster, proxy: proxy} = context
    topic = create_topic!(cluster, replicas: [[1, 3]])
    test = self()

    Proxy.hook(proxy, :response, :fetch, fn frame ->
      if String.contains?(frame.bytes, "probe"), do: send(test, {:served_by, frame.broker})
      :pass
    end)

    params = %{"client.rack" => "c", "fetch.max.wait.ms" => 50}
    poller = start_poller!(context.proxied, [topic], params: params)

    probe = fn ->
      [%{offset: offset}] = Java.produce(cluster, topic, ["probe"])
      assert [%{offset: ^offset}] = consume(poller, 1)
      assert_receive {:served_by, broker}
      broker
    end

    eventually(fn -> probe.() == 3 end)
    Cluster.stop_broker(cluster, 3)
    eventually(fn -> probe.() == 1 end)
    Cluster.start_broker(cluster, 3)
  end

  test "truncation after a spell with no leader is reported, and nothing is skipped", context do
    %{cluster: cluster, proxy: proxy} = context
    watch_logs()
    topic = seeded_topic!(cluster, 100, replicas: [[1, 2]])
    poller = start_poller!(context.proxied, [topic])

    strict =
      start_poller!(context.proxied, [{topic, 0, 0}], params: %{"auto.offset.reset" => "none"})

    Process.monitor(strict)

    Cluster.stop_broker(cluster, 2)
    Java.seed(cluster, topic, 100, first: 100)
    for reader <- [poller, strict], do: consume(reader, 200)
    Cluster.stop_broker(cluster, 1)

    # The readers must keep their leader epoch through metadata that names no leader.
    refreshes = Proxy.count(proxy, :metadata, broker: 3)
    refute_records(poller, 10_000)
    assert Proxy.count(proxy, :metadata, broker: 3) > refreshes + 3

    # The new log passes the old position before the readers can see it.
    Proxy.refuse(proxy, broker: 2)
    Cluster.start_broker(cluster, 2)
    Java.Admin.elect_unclean(cluster, {topic, 0})
    Java.seed(cluster, topic, 150, first: 1000)
    Proxy.heal(proxy)
    Cluster.start_broker(cluster, 1)

    records = consume(poller, 150)
    assert offsets(records) == Enum.to_list(100..249)
    assert values(records) == Enum.map(1000..1149, &to_string/1)
    assert_log(poller, :warning, "#{topic} partition 0 offset 100: the log was truncated")
    assert_receive {:DOWN, _, :process, ^strict, %Error{reason: :log_truncated, offset: 100}}
  end

  test "a throttled connection is left alone for as long as the broker says", context do
    %{cluster: cluster, proxy: proxy} = context
    topic = seeded_topic!(cluster, 600, replicas: [[1]], value_size: 1000)
    client = unique("throttled")
    Java.Admin.set_quotas(cluster, %{"client-id" => client}, %{"consumer_byte_rate" => 200_000})
    test = self()

    for direction <- [:request, :response] do
      Proxy.hook(proxy, direction, :fetch, fn frame ->
        send(test, {direction, frame, System.monotonic_time(:millisecond)})
        :pass
      end)
    end

    # The quota reaches the broker a moment after it is set.
    {%{connection: connection, correlation_id: id} = response, at} =
      eventually(fn ->
        poller = start_poller!(context.proxied, [topic], params: %{"client.id" => client})
        assert offsets(consume_all(poller)) == Enum.to_list(0..599)
        {:messages, messages} = Process.info(self(), :messages)
        List.first(for {:response, frame, at} <- messages, throttle(frame) > 50, do: {frame, at})
      end)

    next = id + 1
    assert_receive {:request, %{connection: ^connection, correlation_id: ^next}, sent_at}
    assert sent_at - at >= throttle(response) - 1
  end

  test "it stops when its servers turn out to be another cluster", context do
    {other, other_servers} = proxied(Cluster.shared())
    Proxy.refuse(other)
    topic = create_topic!(context.cluster)
    poller = start_poller!(context.proxied ++ other_servers, [topic])
    Process.monitor(poller)
    consume_all(poller)

    Proxy.refuse(context.proxy)
    Proxy.cut(context.proxy)
    Proxy.heal(other)
    assert_receive {:DOWN, _, :process, ^poller, %Error{reason: :cluster_changed}}
    assert Poller.stop(poller) == {:error, :not_found}
  end

  # The leader epoch that each check claims to be current. In version 4, the epoch that it asks
  # about and three empty lists of tags follow.
  defp claimed_epochs do
    receive do
      {:frame, %{version: 4, bytes: bytes}} ->
        <<epoch::signed-32, _::binary>> = binary_part(bytes, byte_size(bytes), -11)
        [epoch | claimed_epochs()]
    after
      0 -> []
    end
  end

  defp throttle(%{bytes: <<_id::32, 0, milliseconds::32, _::binary>>}), do: milliseconds

  defp await_metadata_of(topic) do
    assert_receive {:frame, %{bytes: <<_id::32, body::binary>>}}
    if String.contains?(body, topic), do: body, else: await_metadata_of(topic)
  end
end
