defmodule KafkaClient.Consumer.LoadControlTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller

  # 20 partitions of 1 MB each.
  setup_all do
    [wide: seeded_topic!(Cluster.shared(), 20_000, partitions: 20, value_size: 1000)]
  end

  describe "the marks" do
    test "delivery pauses at 1,000 unacked records and resumes at 500", %{cluster: cluster} do
      topic = create_topic!(cluster, partitions: 2)
      poller = start_poller!(cluster, [topic])
      Java.seed(cluster, topic, 999, partition: 0)
      records = receive_records(poller, 999)
      assert %{paused?: false, unacked: 999} = stats(poller, {topic, 0})

      Java.seed(cluster, topic, 2000, partition: 0)
      assert [%{offset: 999}] = receive_records(poller, 1)
      assert %{paused?: true, unacked: 1000} = stats(poller, {topic, 0})

      Java.produce(cluster, topic, ["flows"], partition: 1)
      assert values(consume(poller, 1)) == ["flows"]

      # Any acks count, not only the oldest.
      {[last | early], _unacked} = records |> Enum.shuffle() |> Enum.split(500)
      Poller.ack(early)
      refute_records(poller)
      assert %{paused?: true, unacked: 501} = stats(poller, {topic, 0})

      Poller.ack(last)
      assert offsets(receive_records(poller, 500)) == Enum.to_list(1000..1499)
      refute_records(poller)
    end

    test "delivery pauses at 1,000,000 value bytes and resumes at 500,000", %{cluster: cluster} do
      topic = create_topic!(cluster)
      poller = start_poller!(cluster, [topic])
      sized = &%{key: "keys do not count", value: :binary.copy("v", &1)}

      Java.produce(cluster, topic, Enum.map([499_999, 500_000], sized))
      [first, _second] = receive_records(poller, 2)
      assert %{paused?: false} = stats(poller, {topic, 0})

      Java.produce(cluster, topic, [sized.(0)])
      Java.produce(cluster, topic, [sized.(1)])
      [_empty, one_byte] = receive_records(poller, 2)
      Java.produce(cluster, topic, ["waits"])

      Poller.ack(first)
      refute_records(poller)
      Poller.ack(one_byte)
      assert values(receive_records(poller, 1)) == ["waits"]
    end

    test "one record never pauses delivery, however large", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 4, value_size: 1_000_000)
      poller = start_poller!(cluster, [topic])
      [first, _second] = receive_records(poller, 2)
      refute_records(poller)

      Poller.ack(first)
      assert [%{offset: 2}] = receive_records(poller, 1)
      refute_records(poller)
    end

    test "the options move the marks", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 30, value_size: 100)
      one_by_one = %{"max.poll.records" => 1}

      for options <- [[max_unacked_records: 10], [max_unacked_bytes: 1000, params: one_by_one]] do
        poller = start_poller!(cluster, [topic], options)
        [fifth | four] = poller |> receive_records(10) |> Enum.take(5)
        Poller.ack(four)
        refute_records(poller)
        Poller.ack(fifth)
        assert offsets(receive_records(poller, 5)) == Enum.to_list(10..14)
        refute_records(poller)
      end
    end

    test "one missing ack holds nothing else up", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 20_000)
      poller = start_poller!(cluster, [topic])
      [forgotten] = receive_records(poller, 1)

      assert offsets(consume(poller, 19_999)) == Enum.to_list(1..19_999)
      refute_receive {^poller, :caught_up}
      Poller.ack(forgotten)
      assert_receive {^poller, :caught_up}
    end
  end

  describe "the byte budget" do
    test "bounds what is fetched for partitions that nobody acks", context do
      {proxy, servers} = proxied(context.cluster)
      fetched = count_fetched_bytes(proxy)
      budget = 4_000_000
      options = [max_buffered_bytes: budget, max_unacked_records: 2]
      poller = start_poller!(servers, [context.wide], options)
      receive_records(poller, 2 * 20)

      # Evictions fetch some bytes twice, but only while a reader waits.
      settled = settle(fetched)
      assert settled < 3 * budget
      Process.sleep(1200)
      assert :counters.get(fetched, 1) == settled
    end

    test "many blocked partitions never starve a ready one", %{cluster: cluster, wide: topic} do
      ready = seeded_topic!(cluster, 3000, value_size: 1000)

      for budget <- [100_000, 2_000_000] do
        options = [max_buffered_bytes: budget, max_unacked_records: 10]
        poller = start_poller!(cluster, [topic], options)
        blocked = receive_records(poller, 20 * 10)

        Poller.subscribe(poller, [topic, ready])
        records = consume(poller, 3000)
        assert Enum.all?(records, &(&1.topic == ready))
        assert offsets(records) == Enum.to_list(0..2999)

        # What was evicted for its sake comes again, with no gap or repeat.
        Poller.ack(blocked)
        assert_whole(blocked ++ consume_all(poller))
        Poller.stop(poller)
      end
    end

    test "a tiny budget still delivers everything", %{cluster: cluster, wide: topic} do
      for budget <- [1, 50_000] do
        cluster
        |> start_poller!([topic], max_buffered_bytes: budget)
        |> consume_all()
        |> assert_whole()
      end
    end
  end

  test "a batch larger than the budget and the fetch limits is delivered", %{cluster: cluster} do
    topic = create_topic!(cluster, partitions: 3, configs: %{"max.message.bytes" => 8_000_000})
    large = %{"max.request.size" => 8_000_000}
    Java.seed(cluster, topic, 2, partition: 0, value_size: 3_000_000, properties: large)
    Java.seed(cluster, topic, 500, partition: 1, value_size: 1000)
    inflating = List.duplicate(:binary.copy("z", 3_000_000), 2)
    Java.produce(cluster, topic, inflating, partition: 2, compression: :zstd, properties: large)

    params = %{"fetch.max.bytes" => 10_000, "max.partition.fetch.bytes" => 1000}
    poller = start_poller!(cluster, [topic], max_buffered_bytes: 200_000, params: params)
    assert as_read(consume_all(poller)) == Java.read(cluster, topic)
  end

  describe "quiet partitions" do
    # A fetch that parked in the way would outlast the test's patience.
    @parks_long %{"fetch.max.wait.ms" => 120_000, "max.partition.fetch.bytes" => 70_000}

    test "do not hold up a backlog or a paused partition", %{cluster: cluster} do
      quiet = create_topic!(cluster, partitions: 50)
      busy = seeded_topic!(cluster, 20_000, value_size: 100)
      poller = start_poller!(cluster, [quiet, busy], params: @parks_long)

      held = receive_records(poller, 1000)
      refute_records(poller)
      Poller.ack(held)
      assert offsets(consume_all(poller)) == Enum.to_list(1000..19_999)

      for {topic, partition} <- [{busy, 0}, {quiet, 49}, {busy, 0}, {quiet, 0}] do
        Java.produce(cluster, topic, ["new"], partition: partition)
        assert [%{topic: ^topic, partition: ^partition}] = consume(poller, 1)
      end

      assert Poller.seek(poller, {busy, 0}, 19_000) == :ok
      assert offsets(consume(poller, 1002)) == Enum.to_list(19_000..20_001)
    end

    test "cost few requests once all is read", %{cluster: cluster} do
      quiet = create_topic!(cluster, partitions: 3)
      busy = seeded_topic!(cluster, 5000, value_size: 100)
      {proxy, servers} = proxied(cluster)
      servers |> start_poller!([quiet, busy]) |> consume_all()

      eventually(fn ->
        before = Proxy.count(proxy, :any)
        Process.sleep(1000)
        assert Proxy.count(proxy, :any) - before <= 4
      end)
    end
  end

  defp assert_whole(records) do
    by_partition = Enum.group_by(records, & &1.partition, & &1.offset)
    assert by_partition == Map.new(0..19, &{&1, Enum.to_list(0..999)})
  end

  defp count_fetched_bytes(proxy) do
    counter = :counters.new(1, [])

    Proxy.hook(proxy, :response, :fetch, fn frame ->
      :counters.add(counter, 1, byte_size(frame.bytes))
      :pass
    end)

    counter
  end

  defp settle(counter) do
    eventually(fn ->
      before = :counters.get(counter, 1)
      Process.sleep(300)
      :counters.get(counter, 1) == before && before
    end)
  end
end
