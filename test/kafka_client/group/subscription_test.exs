defmodule KafkaClient.Group.SubscriptionTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureLog
  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Producing

  @watchful %{"auto.offset.reset" => "latest", "metadata.max.age.ms" => 300}

  setup %{cluster: cluster},
    do: [topic: create_topic!(cluster, partitions: 2), history: History.new()]

  test "a member reads a new partition that only its leader has noticed", context do
    %{cluster: cluster, topic: topic} = context
    leader = start_poller!(context, protocol: :cooperative, params: @watchful)
    await_shares([leader], 2)
    follower = start_poller!(context, protocol: :cooperative)
    await_shares([leader, follower], 2)

    Java.Admin.add_partitions(cluster, topic, 4)
    await_shares([leader, follower], 4)
    Java.produce(cluster, topic, for(p <- 2..3, do: %{partition: p, value: "new"}))
    assert_receive {^follower, {:record, %{value: "new"}}}
  end

  test "a running producer and a running group both take up added partitions", context do
    %{cluster: cluster, topic: topic} = context
    start_consumer!(context, params: @watchful, commit_interval: 100)
    eventually(fn -> assert committed(context) == %{{topic, 0} => 0, {topic, 1} => 0} end)
    producer = Producing.start_producer!(context.servers, %{"metadata.max.age.ms" => 100})

    used = fn ->
      records = for key <- 1..20, do: %{topic: topic, key: "#{key}", value: unique("value")}
      producer |> Producing.write!(records) |> MapSet.new(& &1.partition)
    end

    assert used.() == MapSet.new(0..1)
    Java.Admin.add_partitions(cluster, topic, 4)
    eventually(fn -> assert used.() == MapSet.new(0..3) end)
    assert judge(context, [topic]).redeliveries == 0
  end

  for {protocol, tags} <- protocols() do
    describe "#{protocol}:" do
      @describetag [protocol: protocol] ++ tags

      test "added partitions are read from their beginning under latest", context do
        %{cluster: cluster, topic: topic} = context
        Java.seed(cluster, topic, 2)
        proxy = start_proxy!(cluster)
        # Under KIP-848 it is the broker that notices.
        keys = if context.protocol == :kip848, do: ["metadata.max.age.ms"], else: []
        params = Map.drop(@watchful, keys)
        poller = start_poller!(context, servers: Proxy.servers(proxy), params: params)
        eventually(fn -> assert committed(context) == %{{topic, 0} => 1, {topic, 1} => 1} end)

        # The records are there before the member can hear of their partitions.
        Proxy.stall(proxy)
        Java.Admin.add_partitions(cluster, topic, 4)
        Java.produce(cluster, topic, for(p <- 0..3, do: %{partition: p, value: "early"}))
        Proxy.heal(proxy)

        for {partition, offset} <- [{0, 1}, {1, 1}, {2, 0}, {3, 0}] do
          assert_receive {^poller, {:record, %{partition: ^partition} = record}}
          assert {record.offset, record.value} == {offset, "early"}
        end
      end

      test "subscriptions change, and pauses end, without a repeat", %{topic: topic} = context do
        other = create_topic!(context.cluster)
        traffic = start_traffic(context, %{topic => 2, other => 1})
        consumer = start_consumer!(context, commit_interval: 100)
        [partitions] = await_shares([consumer], 2)
        :ok = Poller.pause(consumer, partitions)
        for _ <- 1..50, do: :ok = Poller.resume(consumer, partitions)

        :ok = Poller.subscribe(consumer, [topic, other])
        await_shares([consumer], 3)

        revoked? =
          Enum.any?(History.events(context.history), &match?({_, {:unassigned, _, _}}, &1))

        assert revoked? == (context.protocol == :eager)

        :ok = Poller.subscribe(consumer, [other])
        assert await_shares([consumer], 1) == [[{other, 0}]]
        :ok = Poller.subscribe(consumer, [topic, other])
        stop_traffic(traffic)
        assert judge(context, [topic, other]).redeliveries == 0
      end

      test "a pattern finds old and new topics, but no internal one", %{topic: topic} = context do
        pattern = Regex.compile!("^#{topic}|^__consumer_offsets$")
        poller = start_poller!(context, subscriptions: [pattern], params: @watchful)
        assert await_shares([poller], 2) == [[{topic, 0}, {topic, 1}]]

        later = topic <> "-later"
        Java.Admin.create_topic(context.cluster, later)
        Java.produce(context.cluster, later, ["first"])
        assert_receive {^poller, {:record, %{topic: ^later, offset: 0}}}
        assert owned(poller) == [{topic, 0}, {topic, 1}, {later, 0}]
      end

      test "a missing topic is logged once, read when it comes and dropped when it goes",
           context do
        missing = unique("missing")

        {poller, log} =
          with_log(fn ->
            poller =
              start_poller!(context, subscriptions: [context.topic, missing], params: @watchful)

            await_shares([poller], 2)
            Java.Admin.create_topic(context.cluster, missing)
            Java.produce(context.cluster, missing, ["first"])
            assert_receive {^poller, {:record, %{topic: ^missing} = record}}
            Poller.ack(record)
            poller
          end)

        assert length(String.split(log, "topic #{missing} does not exist")) == 2
        Java.Admin.delete_topic(context.cluster, missing)
        eventually(fn -> assert owned(poller) == [{context.topic, 0}, {context.topic, 1}] end)
        assert Poller.commit(poller) == :ok
      end
    end
  end
end
