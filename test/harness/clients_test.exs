defmodule KafkaClient.Test.ClientsTest do
  use KafkaClient.Test.Case, async: true

  alias Java.Admin

  @every_byte Enum.into(0..255, <<>>, &<<&1>>)

  for codec <- [:none, :gzip, :snappy, :lz4, :zstd] do
    test "Java and librdkafka read each other's #{codec} records alike", %{cluster: cluster} do
      topic = create_topic!(cluster)
      headers = [{"h", "1"}, {"h", nil}]

      written = [
        %{key: @every_byte, value: @every_byte, headers: headers, timestamp: 1_700_000_000_000},
        %{key: "", value: nil},
        %{key: nil, value: ""}
      ]

      assert [%{offset: 0}, %{offset: 1}, %{offset: 2}] =
               Java.produce(cluster, topic, written, compression: unquote(codec))

      from_kcat = [%{key: @every_byte, value: @every_byte}, %{key: nil, value: "plain"}]
      Kcat.produce(cluster, topic, from_kcat, compression: unquote(codec))
      records = Java.read(cluster, topic)

      assert length(records) == 5

      for {record, expected} <- Enum.zip(records, written ++ from_kcat),
          do: assert(Map.take(record, Map.keys(expected)) == expected)

      assert Kcat.read(cluster, topic) == records
    end
  end

  test "seeded records are numbered, sized and spread evenly", %{cluster: cluster} do
    topic = create_topic!(cluster, partitions: 2)
    Java.seed(cluster, topic, 4)
    Java.seed(cluster, topic, 1, first: 70, partition: 1, key_size: 4, value_size: 100)

    assert [%{value: "0", key: nil}, %{value: "2"}, %{value: "1"}, %{value: "3"}, last] =
             Java.read(cluster, topic)

    assert %{key: "0070", value: <<"70 ", _::binary-97>>, partition: 1} = last
    assert Admin.end_offsets(cluster, topic) == %{{topic, 0} => 2, {topic, 1} => 3}
  end

  test "only committed transactions are read", %{cluster: cluster} do
    topic = create_topic!(cluster)
    [kept, dropped] = for _ <- 1..2, do: Java.producer(cluster, transactional_id: unique("txn"))
    Enum.each([kept, dropped], &Java.begin/1)
    Java.send_records(dropped, topic, ["dropped"])
    Java.send_records(kept, topic, ["kept"])
    assert Java.read(cluster, topic) == []

    Java.commit(kept)
    Java.abort(dropped)
    eventually(fn -> assert [%{value: "kept"}] = Java.read(cluster, topic) end)
    assert [_, _] = Java.read(cluster, topic, isolation: :read_uncommitted)
  end

  test "Java and librdkafka members share a group", %{cluster: cluster, group: group} do
    topic = create_topic!(cluster, partitions: 2)
    java = Java.member(cluster, group, [topic])
    assert_receive {^java, {:assigned, [{^topic, 0}, {^topic, 1}]}}

    kcat = Kcat.member(cluster, group, [topic])
    assert_receive {^kcat, {:assigned, [{^topic, partition}]}}
    eventually(fn -> assert Java.assignment(java) == [{topic, 1 - partition}] end)

    assert %{state: :stable, assignor: "range", members: [_, _]} =
             Admin.describe_group(cluster, group)

    Java.seed(cluster, topic, 4)
    assert [%{partition: ^partition}, %{offset: 1}] = receive_records(kcat, 2)
    assert [%{offset: 0}, %{offset: 1}] = receive_records(java, 2)
    Kcat.close(kcat)
    Java.close(java)
    assert Admin.committed_offsets(cluster, group) == %{{topic, 0} => 2, {topic, 1} => 2}
  end

  @tag min_kafka: "4.0"
  test "a member leaves when its owner ends", %{cluster: cluster, group: group} do
    topic = create_topic!(cluster)

    join = fn ->
      member = Java.member(cluster, group, [topic], properties: %{"group.protocol" => "consumer"})
      assert_receive {^member, {:assigned, [_]}}
    end

    join |> Task.async() |> Task.await(:infinity)

    eventually(fn ->
      assert %{type: :consumer, state: :empty} = Admin.describe_group(cluster, group)
    end)
  end

  test "admin changes show in the cluster", %{cluster: cluster, group: group} do
    topic = create_topic!(cluster, configs: %{"max.message.bytes" => 1000})
    large = [String.duplicate("x", 2000)]
    assert_raise RuntimeError, ~r/RecordTooLarge/, fn -> Java.produce(cluster, topic, large) end

    Admin.add_partitions(cluster, topic, 2)
    Java.seed(cluster, topic, 4, partition: 1)
    Admin.delete_records(cluster, {topic, 1}, 3)
    assert [%{partition: 1, offset: 3}] = Java.read(cluster, topic)

    Admin.alter_configs(cluster, {:topic, topic}, %{"message.timestamp.type" => "LogAppendTime"})
    eventually(fn -> hd(Java.produce(cluster, topic, [%{timestamp: 5}])).timestamp > 5 end)

    assert %{state: :dead} = Admin.describe_group(cluster, group)
    Admin.set_offsets(cluster, group, %{{topic, 1} => 3})
    assert Admin.committed_offsets(cluster, group) == %{{topic, 1} => 3}

    Admin.delete_topic(cluster, topic)
    Admin.create_topic(cluster, topic)
    assert Java.read(cluster, topic) == []
  end
end
