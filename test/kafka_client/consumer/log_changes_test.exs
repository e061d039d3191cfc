defmodule KafkaClient.Consumer.LogChangesTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Error

  setup do: watch_logs()

  describe "an offset out of range" do
    test "is logged, and auto.offset.reset says where to go on", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 10)
      Java.Admin.delete_records(cluster, {topic, 0}, 6)

      for start <- [2, 50], {policy, next} <- [earliest: 6, latest: 10] do
        poller =
          start_poller!(cluster, [{topic, 0, start}], params: %{"auto.offset.reset" => policy})

        assert_log(poller, :warning, "offset #{start} is not in the log; going on from #{next}")
        assert offsets(consume_all(poller)) == Enum.to_list(next..9//1)
      end

      assert %Error{reason: :offset_out_of_range, topic: ^topic, partition: 0, offset: 2} =
               exit_reason(cluster, [{topic, 0, 2}], params: %{"auto.offset.reset" => "none"})
    end

    test "when retention overtakes a slow reader, it goes on with what is left", context do
      %{cluster: cluster} = context
      topic = seeded_topic!(cluster, 5000, value_size: 1000)

      poller =
        start_poller!(cluster, [topic], max_unacked_records: 10, max_buffered_bytes: 500_000)

      held = receive_records(poller, 10)

      Java.Admin.delete_records(cluster, {topic, 0}, 4900)
      Poller.ack(held)
      {fetched, left} = poller |> consume_all() |> offsets() |> Enum.split(-100)

      assert left == Enum.to_list(4900..4999)
      assert fetched == Enum.to_list(10..(9 + length(fetched))//1)
      assert_log(poller, :warning, "offset #{10 + length(fetched)} is not in the log")
    end
  end

  describe "a topic that is deleted and created again" do
    test "is reported and read anew, while other topics flow and nothing spins", context do
      %{cluster: cluster} = context
      [topic, other] = [seeded_topic!(cluster, 1000), create_topic!(cluster)]
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [topic, other], max_unacked_records: 5000)
      stale = receive_records(poller, 1000)

      Java.Admin.delete_topic(cluster, topic)
      assert_log(poller, :warning, "topic #{topic} does not exist")
      Java.produce(cluster, other, ["flows"])
      assert values(consume(poller, 1)) == ["flows"]

      eventually(fn ->
        before = Proxy.count(proxy, :any)
        Process.sleep(1000)
        assert Proxy.count(proxy, :any) - before <= 8
      end)

      Java.Admin.create_topic(cluster, topic)
      Java.seed(cluster, topic, 1500, first: 5000)
      assert_log(poller, :warning, "deleted and created again")
      assert as_read(receive_records(poller, 1500)) == Java.read(cluster, topic)

      Poller.ack(stale)
      assert %{unacked: 1500} = stats(poller, {topic, 0})
    end

    test "is noticed even if it has passed the old position unseen", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 1000)
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [topic])
      consume_all(poller)

      out_of_sight(proxy, fn ->
        Java.Admin.delete_topic(cluster, topic)
        Java.Admin.create_topic(cluster, topic)
        Java.seed(cluster, topic, 1500, first: 5000)
      end)

      assert_log(poller, :warning, "deleted and created again")
      assert as_read(consume(poller, 1500)) == Java.read(cluster, topic)
    end

    test "gives up the partitions that the new one lacks", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 4, partitions: 2)
      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [topic])
      receive_records(poller, 4)

      out_of_sight(proxy, fn ->
        Java.Admin.delete_topic(cluster, topic)
        Java.Admin.create_topic(cluster, topic)
        Java.produce(cluster, topic, ["new"])
      end)

      assert_receive {^poller, {:unassigned, [{^topic, 1}]}}
      assert values(consume_all(poller)) == ["new"]
    end
  end

  defp out_of_sight(proxy, change) do
    Proxy.refuse(proxy)
    Proxy.cut(proxy)
    change.()
    Proxy.heal(proxy)
  end
end
