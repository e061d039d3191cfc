defmodule KafkaClient.Consumer.SubscriptionsTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Error

  @watchful %{"metadata.max.age.ms" => 100}

  # Two partitions of five records, with the timestamps 1000, 2000 and so on.
  setup_all do
    cluster = Cluster.shared()
    topic = create_topic!(cluster, partitions: 2)
    records = for p <- 0..1, n <- 1..5, do: %{partition: p, timestamp: n * 1000, value: "#{n}"}
    Java.produce(cluster, topic, records)
    [timed: topic]
  end

  describe "start positions" do
    test "each form starts where it says", %{cluster: cluster, timed: topic} do
      for {position, expected} <- [
            {nil, 0..4},
            {:earliest, 0..4},
            {:latest, []},
            {3, 3..4},
            {" 3 ", 3..4},
            {{:offset, 1}, 1..4},
            {{:offset, 5}, []},
            {{:timestamp, 0}, 0..4},
            {{:timestamp, 3000}, 2..4},
            {{:timestamp, 3001}, 3..4},
            {{:timestamp, 5001}, []}
          ] do
        expected = Enum.to_list(expected)
        one = cluster |> start_poller!([{topic, 1, position}]) |> consume_all()
        all = cluster |> start_poller!([{topic, :all, position}]) |> consume_all()

        assert {position, offsets(one, 0), offsets(one, 1)} == {position, [], expected}
        assert {position, offsets(all, 0), offsets(all, 1)} == {position, expected, expected}
      end
    end

    test "a partition's own position wins over its topic's", %{cluster: cluster, timed: topic} do
      records = cluster |> start_poller!([{topic, 1, 4}, {topic, :all, 3}]) |> consume_all()
      assert {offsets(records, 0), offsets(records, 1)} == {[3, 4], [4]}
    end

    test "a start at the end misses nothing written after the assignment", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 3)
      tomorrow = System.os_time(:millisecond) + 86_400_000

      pollers = [
        start_poller!(cluster, [{topic, 0, :latest}]),
        start_poller!(cluster, [{topic, 0, {:timestamp, tomorrow}}]),
        start_poller!(cluster, [topic], params: %{"auto.offset.reset" => "latest"})
      ]

      for poller <- pollers, do: assert_receive({^poller, {:assigned, _}})
      Java.produce(cluster, topic, ["new"])
      for poller <- pollers, do: assert([%{offset: 3, value: "new"}] = consume(poller, 1))
    end

    test "by_duration starts that long ago", %{cluster: cluster} do
      topic = create_topic!(cluster)
      now = System.os_time(:millisecond)
      ages = [old: 7_200_000, recent: 1_800_000]

      Java.produce(
        cluster,
        topic,
        for({v, age} <- ages, do: %{value: "#{v}", timestamp: now - age})
      )

      poller =
        start_poller!(cluster, [topic], params: %{"auto.offset.reset" => "by_duration:PT1H"})

      assert values(consume_all(poller)) == ["recent"]
    end

    test "the policy none needs a position", %{cluster: cluster, timed: topic} do
      params = %{"auto.offset.reset" => "none"}
      placed = start_poller!(cluster, [{topic, 0, 4}], params: params)
      assert offsets(consume_all(placed)) == [4]

      assert %Error{reason: :no_offset, topic: ^topic, partition: 0} =
               exit_reason(cluster, [{topic, 0}], params: params)
    end
  end

  describe "what is assigned" do
    test "one message names the partitions of every form", %{cluster: cluster, timed: timed} do
      [whole, matched] = for _ <- 1..2, do: seeded_topic!(cluster, 2, partitions: 2)
      pattern = Regex.compile!("^" <> String.upcase(matched), "i")
      poller = start_poller!(cluster, [whole, whole, {timed, 1}, pattern])

      assert_receive {^poller, {:assigned, assigned}}
      expected = Enum.sort([{timed, 1} | for(t <- [whole, matched], p <- 0..1, do: {t, p})])
      assert Enum.sort(assigned) == expected

      records = consume_all(poller)
      assert length(records) == 9

      assert records |> Enum.map(&{&1.topic, &1.partition}) |> Enum.uniq() |> Enum.sort() ==
               expected

      refute_received {^poller, {:assigned, _}}
    end

    test "new partitions are read from their beginning", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 2)
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [{topic, :all, :latest}], params: @watchful)
      assert_receive {^poller, {:assigned, [{^topic, 0}]}}

      Proxy.stall(proxy)
      Java.Admin.add_partitions(cluster, topic, 2)
      Java.produce(cluster, topic, ["early"], partition: 1)
      Proxy.heal(proxy)

      assert_receive {^poller, {:assigned, [{^topic, 1}]}}
      assert [%{partition: 1, offset: 0, value: "early"}] = consume(poller, 1)
    end

    test "a pattern follows topics as they come and go", %{cluster: cluster, topic: topic} do
      params = Map.put(@watchful, "auto.offset.reset", "latest")
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [~r/^#{topic}/], params: params)
      assert consume_all(poller) == []

      for value <- ["first", "second"] do
        Proxy.stall(proxy)
        Java.Admin.create_topic(cluster, topic)
        Java.produce(cluster, topic, [value])
        Proxy.heal(proxy)
        assert_receive {^poller, {:assigned, [{^topic, 0}]}}
        assert [%{offset: 0, value: ^value}] = consume(poller, 1)

        Java.Admin.delete_topic(cluster, topic)
        assert_receive {^poller, {:unassigned, [{^topic, 0}]}}
      end
    end

    test "a pattern keeps its place in a topic that a lagging broker leaves out", context do
      topic = seeded_topic!(context.cluster, 3)
      {proxy, servers} = proxied(context.cluster)
      poller = start_poller!(servers, [~r/^#{topic}$/], params: @watchful)
      assert length(consume_all(poller)) == 3

      other = String.duplicate("x", byte_size(topic))
      hide = &%{&1 | bytes: String.replace(&1.bytes, topic, other)}
      Proxy.hook(proxy, :response, :metadata, hide, times: 2)
      refreshes = Proxy.count(proxy, :metadata)
      eventually(fn -> Proxy.count(proxy, :metadata) > refreshes + 3 end)

      Java.produce(context.cluster, topic, ["next"])
      assert [%{offset: 3, value: "next"}] = consume(poller, 1)
      refute_received {^poller, {:unassigned, _}}
    end

    test "a pattern leaves out Kafka's own topics unless told", %{cluster: cluster} = context do
      Java.Admin.coordinator(cluster, context.group)
      subscriptions = [~r/^__consumer_offsets$/]

      poller = start_poller!(cluster, subscriptions)
      assert_receive {^poller, first}
      assert first == :caught_up

      poller =
        start_poller!(cluster, subscriptions, params: %{"exclude.internal.topics" => false})

      assert_receive {^poller, {:assigned, [{"__consumer_offsets", 0} | _]}}
    end

    test "a missing topic is logged once, and read when it appears", context do
      %{cluster: cluster, timed: timed, topic: topic} = context
      watch_logs()
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [topic, {timed, 0}])

      assert_log(poller, :warning, "topic #{topic} does not exist")
      assert length(consume_all(poller)) == 5
      eventually(fn -> Proxy.count(proxy, :metadata) > 5 end)
      refute_received {:log, ^poller, _, _}

      Java.Admin.create_topic(cluster, topic)
      Java.produce(cluster, topic, ["here"])
      assert_receive {^poller, {:assigned, [{^topic, 0}]}}
      assert values(consume(poller, 1)) == ["here"]
    end

    test "a missing partition is logged once, and read when it appears", %{cluster: cluster} do
      watch_logs()
      topic = create_topic!(cluster)
      poller = start_poller!(cluster, [{topic, 1}])
      assert_log(poller, :warning, "#{topic} partition 1 does not exist")

      Java.Admin.add_partitions(cluster, topic, 2)
      Java.produce(cluster, topic, ["here"], partition: 1)
      assert values(consume(poller, 1)) == ["here"]
      refute_received {:log, ^poller, _, _}
    end
  end

  describe "subscribe/2" do
    test "adds and removes, and what stays keeps its position", %{cluster: cluster} = context do
      timed = context.timed
      kept = seeded_topic!(cluster, 3)
      poller = start_poller!(cluster, [kept, {timed, 0}], max_unacked_records: 3)
      assert_receive {^poller, {:assigned, _}}
      {of_kept, of_removed} = poller |> receive_records(6) |> Enum.split_with(&(&1.topic == kept))

      assert Poller.subscribe(poller, [kept, {timed, 1, 4}]) == :ok
      assert_receive {^poller, {:unassigned, [{^timed, 0}]}}
      assert_receive {^poller, {:assigned, [{^timed, 1}]}}
      assert [%{topic: ^timed, partition: 1, offset: 4}] = consume(poller, 1)

      Poller.ack(of_kept ++ of_removed)
      Java.produce(cluster, kept, ["next"])
      assert [%{topic: ^kept, offset: 3}] = consume(poller, 1)
      refute_records(poller)
      assert Enum.sort(Map.keys(Poller.stats(poller))) == Enum.sort([{kept, 0}, {timed, 1}])
    end

    test "a position holds on a partition that appeared since the start", %{cluster: cluster} do
      topic = create_topic!(cluster)
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [{topic, 0}], params: @watchful)
      consume_all(poller)

      Java.Admin.add_partitions(cluster, topic, 2)
      Java.seed(cluster, topic, 5, partition: 1)
      refreshes = Proxy.count(proxy, :metadata)
      eventually(fn -> Proxy.count(proxy, :metadata) > refreshes + 2 end)

      Poller.subscribe(poller, [{topic, 1, 3}])
      assert offsets(consume(poller, 2)) == [3, 4]
    end

    test "with :drain, a partition goes once it is acked or released", context do
      %{cluster: cluster, timed: topic} = context

      for finish <- [:ack, :release] do
        poller = start_poller!(cluster, [{topic, 0}], drain: 600_000, max_unacked_records: 2)
        records = receive_records(poller, 2)

        Poller.subscribe(poller, [])
        assert_receive {^poller, {:revoking, [{^topic, 0}]}}
        refute_receive {^poller, {:unassigned, _}}
        if finish == :ack, do: Poller.ack(records), else: Poller.release(poller, [{topic, 0}])
        assert_receive {^poller, {:unassigned, [{^topic, 0}]}}
        refute_records(poller)
      end
    end

    test "a drain ends when its time is up", %{cluster: cluster, timed: topic} do
      poller = start_poller!(cluster, [{topic, 0}], drain: 100)
      receive_records(poller, 5)
      Poller.subscribe(poller, [])
      assert_receive {^poller, {:unassigned, [{^topic, 0}]}}
    end
  end
end
