defmodule KafkaClient.Consumer.PollerTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller

  describe "delivery" do
    test "sends the assignment, each record in order and :caught_up, and nothing else", context do
      topic = seeded_topic!(context.cluster, 9000, partitions: 3, key_size: 8, value_size: 100)
      poller = start_poller!(context.cluster, [topic])

      assert_receive {^poller, first}
      assert first == {:assigned, [{topic, 0}, {topic, 1}, {topic, 2}]}
      assert as_read(consume_all(poller)) == Java.read(context.cluster, topic)
      refute_receive {^poller, _}
    end

    test "a record is a plain map with exactly the documented keys", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 1)
      before = System.monotonic_time()
      [record] = cluster |> start_poller!([topic]) |> consume(1)

      assert Enum.sort(Map.keys(record)) ==
               ~w(headers key offset partition port received_at timestamp topic value)a

      assert record.received_at in before..System.monotonic_time()

      assert Poller.telemetry_meta(record) ==
               %{topic: topic, partition: 0, offset: 0, timestamp: record.timestamp}
    end

    test "records written later arrive too", %{cluster: cluster} do
      topic = create_topic!(cluster)
      poller = start_poller!(cluster, [topic])
      assert consume_all(poller) == []

      for value <- ~w(a b c) do
        Java.produce(cluster, topic, [value])
        assert [%{value: ^value}] = consume(poller, 1)
      end
    end

    test "batches hold one partition each, and at most max.poll.records", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 600, partitions: 2)
      params = %{"max.poll.records" => 70}
      poller = start_poller!(cluster, [topic], delivery: :batches, params: params)
      assert_receive {^poller, {:assigned, _}}

      batches =
        Stream.repeatedly(fn -> receive_records(poller, 1, &Poller.ack/1) end)
        |> Enum.reduce_while([], fn batch, batches ->
          batches = batches ++ [batch]
          {if(length(List.flatten(batches)) < 600, do: :cont, else: :halt), batches}
        end)

      assert Enum.max(Enum.map(batches, &length/1)) in 36..70
      for batch <- batches, do: assert([_] = Enum.uniq_by(batch, & &1.partition))
      assert as_read(List.flatten(batches)) == Java.read(cluster, topic)
    end

    test "a value owns its bytes unless sharing is asked for", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 50, value_size: 200)
      copied = cluster |> start_poller!([topic]) |> consume_all()
      shared = cluster |> start_poller!([topic], binaries: :shared) |> consume_all()

      assert as_read(copied) == as_read(shared)
      assert Enum.all?(copied, &(:binary.referenced_byte_size(&1.value) == 200))
      assert Enum.all?(shared, &(:binary.referenced_byte_size(&1.value) > 200))
    end

    test "without a group it never looks for a coordinator or commits", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 3)
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [topic], commit_interval: 1)

      assert length(consume_all(poller)) == 3
      assert Poller.commit(poller) == :ok
      assert Poller.stop(poller) == :ok
      assert Proxy.count(proxy, :find_coordinator) + Proxy.count(proxy, :offset_commit) == 0
    end
  end

  describe ":caught_up" do
    test "waits for the last ack of what existed at the start, and comes once", context do
      topic = seeded_topic!(context.cluster, 6, partitions: 2)
      poller = start_poller!(context.cluster, [topic])
      [held | others] = receive_records(poller, 6)

      Java.seed(context.cluster, topic, 2)
      later = receive_records(poller, 2)
      Poller.ack(others)
      refute_receive {^poller, :caught_up}

      Poller.ack(held)
      assert_receive {^poller, :caught_up}
      Poller.ack(later)
      refute_receive {^poller, :caught_up}
    end

    test "comes at once when every record has been deleted", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 5)
      Java.Admin.delete_records(cluster, {topic, 0}, 5)
      assert cluster |> start_poller!([topic]) |> consume_all() == []
    end
  end

  describe "ack/1" do
    test "works from any process, in any order, and across partitions and pollers", context do
      topic = seeded_topic!(context.cluster, 200, partitions: 2)
      pollers = for _ <- 1..2, do: start_poller!(context.cluster, [topic])
      records = Enum.flat_map(pollers, &receive_records(&1, 200))

      shuffled = records |> Enum.map(&Map.put(&1, :mine, true)) |> Enum.shuffle()
      assert Task.await(Task.async(fn -> Poller.ack(shuffled) end)) == :ok
      for poller <- pollers, do: assert_receive({^poller, :caught_up})
    end

    test "does not wait for the poller", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 2)
      poller = start_poller!(cluster, [topic])
      records = receive_records(poller, 2)

      :sys.suspend(poller)
      assert Poller.ack(records) == :ok
      :sys.resume(poller)
      assert_receive {^poller, :caught_up}
    end

    test "changes nothing when it is repeated or comes after a stop", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 3)
      poller = start_poller!(cluster, [topic])
      [first, second, third] = receive_records(poller, 3)

      Poller.ack([first, first, third, first, third])
      assert %{unacked: 1} = stats(poller, {topic, 0})
      Poller.stop(poller)
      assert Poller.ack(second) == :ok
      refute_received {^poller, :caught_up}
    end

    test "raises in the caller for what is not a record" do
      for wrong <- [nil, "text", %{offset: 1}, [%{}], {:record, %{}}, %{port: :a, offset: 1}] do
        assert_raise ArgumentError, ~r/expected a record/, fn -> Poller.ack(wrong) end
      end
    end

    test "a missing ack is logged once, with its offset", %{cluster: cluster} do
      watch_logs()
      topic = seeded_topic!(cluster, 3)
      poller = start_poller!(cluster, [topic], stuck_after: 500)
      [first, _forgotten, third] = receive_records(poller, 3)
      Poller.ack([first, third])

      assert_log(poller, :warning, "#{topic} partition 0 offset 1 has gone unacked")
      refute_receive {:log, ^poller, _, _}, 1200
    end
  end
end
