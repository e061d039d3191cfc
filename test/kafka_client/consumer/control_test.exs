defmodule KafkaClient.Consumer.ControlTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Error

  describe "pause/2 and resume/2" do
    test "hold back one partition, and lose nothing", %{cluster: cluster} do
      topic = create_topic!(cluster, partitions: 2)
      poller = start_poller!(cluster, [topic])
      consume_all(poller)

      assert Poller.pause(poller, [{topic, 0}]) == :ok
      Java.seed(cluster, topic, 6)
      assert offsets(consume(poller, 3), 1) == [0, 1, 2]
      refute_records(poller)
      assert %{paused?: true, position: 0, lag: 3} = stats(poller, {topic, 0})

      assert Poller.resume(poller, [{topic, 0}]) == :ok
      assert offsets(consume(poller, 3), 0) == [0, 1, 2]
    end

    test "are independent of load control", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 4)
      poller = start_poller!(cluster, [topic], max_unacked_records: 2)
      records = receive_records(poller, 2)

      Poller.resume(poller, [{topic, 0}])
      refute_records(poller)
      Poller.pause(poller, [{topic, 0}])
      Poller.ack(records)
      refute_records(poller)
      Poller.resume(poller, [{topic, 0}])
      assert offsets(consume_all(poller)) == [2, 3]
    end

    test "never rewind a running partition", %{cluster: cluster} do
      topic = create_topic!(cluster)
      poller = start_poller!(cluster, [topic], max_unacked_records: 100)
      assert_receive {^poller, {:assigned, partitions}}

      writer =
        Task.async(fn -> for n <- 0..9, do: Java.seed(cluster, topic, 1000, first: n * 1000) end)

      meddle = fn record ->
        Poller.ack(record)
        if rem(record.offset, 500) == 0, do: Poller.pause(poller, partitions)
        if rem(record.offset, 20) == 0, do: Poller.resume(poller, partitions)
      end

      assert offsets(receive_records(poller, 10_000, meddle)) == Enum.to_list(0..9999)
      Task.await(writer, :infinity)
      refute_records(poller)
    end
  end

  describe "seek/3" do
    test "takes every form of position", %{cluster: cluster} do
      topic = create_topic!(cluster)
      Java.produce(cluster, topic, for(n <- 1..5, do: %{timestamp: n * 1000}))
      poller = start_poller!(cluster, [topic])
      consume_all(poller)

      for {position, first} <- [
            {3, 3},
            {{:offset, 4}, 4},
            {{:timestamp, 1500}, 1},
            {:earliest, 0},
            {nil, 0}
          ] do
        assert Poller.seek(poller, {topic, 0}, position) == :ok
        assert offsets(consume(poller, 5 - first)) == Enum.to_list(first..4)
      end

      Poller.seek(poller, {topic, 0}, :latest)
      eventually(fn -> stats(poller, {topic, 0}).position == 5 end)
      refute_records(poller)
    end

    test "no record from before it is sent after it returns", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 30_000)
      poller = start_poller!(cluster, [topic], max_unacked_records: 5000)

      for target <- [20_000, 100, 25_000, 0, 10_000] do
        [%{port: old} | _] = consume(poller, 10)
        Poller.seek(poller, {topic, 0}, target)
        flush(old)

        assert offsets(consume(poller, 50)) == Enum.to_list(target..(target + 49))
      end
    end

    test "voids earlier acks, frees load control and keeps a pause", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 10)
      poller = start_poller!(cluster, [topic], max_unacked_records: 4)
      stale = receive_records(poller, 4)

      Poller.seek(poller, {topic, 0}, 0)
      assert offsets(receive_records(poller, 4)) == [0, 1, 2, 3]
      Poller.ack(stale)
      assert %{unacked: 4, paused?: true} = stats(poller, {topic, 0})

      Poller.pause(poller, [{topic, 0}])
      Poller.seek(poller, {topic, 0}, 8)
      refute_records(poller)
      Poller.resume(poller, [{topic, 0}])
      assert offsets(consume_all(poller)) == [8, 9]
    end

    test "drops a fetch or a lookup that was on its way", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 10)

      for api <- [:fetch, :list_offsets] do
        {proxy, servers} = proxied(cluster)
        Proxy.hold(proxy, :response, api)
        poller = start_poller!(servers, [topic])
        assert_receive {:held, frame}

        assert Poller.seek(poller, {topic, 0}, 7) == :ok
        Proxy.release(frame)
        assert offsets(consume_all(poller)) == [7, 8, 9]
      end
    end
  end

  test "stats/1 needs no broker", %{cluster: cluster} do
    topic = seeded_topic!(cluster, 10)
    {proxy, servers} = proxied(cluster)
    poller = start_poller!(servers, [topic], max_unacked_records: 4)
    poller |> receive_records(4) |> hd() |> Poller.ack()
    Proxy.blackhole(proxy)

    assert Poller.stats(poller) == %{
             {topic, 0} => %{
               position: 4,
               committed: nil,
               end_offset: 10,
               lag: 6,
               unacked: 3,
               paused?: true
             }
           }
  end

  test "stats/1 lists a partition only after its :assigned message", %{cluster: cluster} do
    topic = create_topic!(cluster)
    {proxy, servers} = proxied(cluster)
    Proxy.hold(proxy, :response, :list_offsets)
    poller = start_poller!(servers, [topic])
    assert_receive {:held, frame}

    if Poller.stats(poller) != %{}, do: assert_received({^poller, {:assigned, _}})
    Proxy.release(frame)
    consume_all(poller)
    assert %{position: 0} = stats(poller, {topic, 0})
  end

  test "a seek to nowhere is an error that moves nothing", %{cluster: cluster} do
    topic = seeded_topic!(cluster, 2)
    poller = start_poller!(cluster, [{topic, 0, 0}], params: %{"auto.offset.reset" => "none"})
    consume_all(poller)

    assert {:error, %Error{reason: :no_offset}} = Poller.seek(poller, {topic, 0}, nil)
    Java.produce(cluster, topic, ["next"])
    assert offsets(consume(poller, 1)) == [2]
  end

  test "a call about a partition that is not assigned names it", %{cluster: cluster} do
    topic = create_topic!(cluster)
    poller = start_poller!(cluster, [topic])
    consume_all(poller)

    for result <- [
          Poller.pause(poller, [{topic, 7}]),
          Poller.resume(poller, [{topic, 7}]),
          Poller.seek(poller, {topic, 7}, 0)
        ] do
      assert {:error, %Error{reason: :not_assigned, topic: ^topic, partition: 7}} = result
    end

    assert_raise ArgumentError, ~r/a position/, fn -> Poller.seek(poller, {topic, 0}, -1) end
    assert_raise ArgumentError, ~r/a list/, fn -> Poller.pause(poller, {topic, 0}) end
  end

  # Drops what the mailbox holds from before a seek.
  defp flush(port) do
    receive do
      {_poller, {:record, %{port: ^port}}} -> flush(port)
    after
      0 -> :ok
    end
  end
end
