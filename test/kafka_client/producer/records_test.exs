defmodule KafkaClient.Producer.RecordsTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Producing

  alias KafkaClient.Producer

  for codec <- ~w(none gzip snappy lz4 zstd) do
    test "Java and librdkafka read back byte for byte what we write with codec #{codec}", ctx do
      topic = create_topic!(ctx.cluster, partitions: 2)
      producer = start_producer!(ctx.servers, %{"compression.type" => unquote(codec)})
      written = write!(producer, samples(topic))

      expected =
        written
        |> Enum.map(&Map.merge(%{key: nil, value: nil, headers: []}, &1))
        |> Enum.sort_by(&{&1.partition, &1.offset})

      assert Java.read(ctx.cluster, topic) == expected
      assert Kcat.read(ctx.cluster, topic) == expected
    end
  end

  test "each codec makes the request smaller", ctx do
    topic = create_topic!(ctx.cluster)
    proxy = start_proxy!(ctx.cluster)
    Proxy.observe(proxy, :request, :produce)

    for codec <- ~w(gzip snappy lz4 zstd) do
      producer = start_producer!(Proxy.servers(proxy), %{"compression.type" => codec})
      write!(producer, [%{topic: topic, value: String.duplicate("text", 25_000)}])
      assert_receive {:frame, frame}
      assert byte_size(frame.bytes) < 10_000
    end
  end

  test "a key goes to the partition that Java gives it", ctx do
    topic = create_topic!(ctx.cluster, partitions: 7)
    records = for size <- 0..200, do: %{topic: topic, key: :rand.bytes(size), value: "v"}
    theirs = Java.produce(ctx.cluster, topic, Enum.map(records, &Map.delete(&1, :topic)))
    producer = start_producer!(ctx.servers)

    # The first round is sent before the partitions are known.
    for _round <- 1..2 do
      ours = write!(producer, records)
      assert Enum.map(ours, & &1.partition) == Enum.map(theirs, & &1.partition)
    end
  end

  test "records without keys spread over all partitions, in runs", ctx do
    topic = create_topic!(ctx.cluster, partitions: 4)
    records = List.duplicate(%{topic: topic, value: :binary.copy("v", 1000)}, 2000)
    partitions = ctx.servers |> start_producer!() |> write!(records) |> Enum.map(& &1.partition)

    assert partitions |> Enum.uniq() |> Enum.sort() == [0, 1, 2, 3]
    assert length(Enum.dedup(partitions)) in 40..130
  end

  test "partitioner.ignore.keys spreads records that share a key", ctx do
    topic = create_topic!(ctx.cluster, partitions: 2)
    producer = start_producer!(ctx.servers, %{"partitioner.ignore.keys" => true})
    records = List.duplicate(%{topic: topic, key: "k", value: :binary.copy("v", 20_000)}, 50)
    assert producer |> write!(records) |> Enum.uniq_by(& &1.partition) |> length() == 2
  end

  test "a result has the broker's time when the topic keeps that", ctx do
    topic = create_topic!(ctx.cluster, configs: %{"message.timestamp.type" => "LogAppendTime"})
    [written] = write!(start_producer!(ctx.servers), [%{topic: topic, timestamp: 5}])
    assert [%{timestamp: timestamp}] = Java.read(ctx.cluster, topic)
    assert written.timestamp == timestamp and timestamp > 5
  end

  for {acks, offsets} <- [{0, [-1, -1]}, {1, [0, 1]}] do
    test "records are written with acks=#{acks}", ctx do
      topic = create_topic!(ctx.cluster)
      producer = start_producer!(ctx.servers, %{"acks" => unquote(acks)})
      written = write!(producer, [%{topic: topic, value: "a"}, %{topic: topic, value: "b"}])
      assert Enum.map(written, & &1.offset) == unquote(offsets)
      eventually(fn -> assert values(ctx.cluster, topic) == ["a", "b"] end)
    end
  end

  test "10 MB values and thousands of headers keep their place among small records", ctx do
    topic = create_topic!(ctx.cluster, configs: %{"max.message.bytes" => 20_000_000})
    producer = start_producer!(ctx.servers, %{"max.request.size" => 20_000_000})
    headers = for n <- 1..3000, do: {"h", "#{n}"}

    records =
      for {value, headers} <- [{"a", []}, {:rand.bytes(10_000_000), []}, {"b", headers}],
          do: %{topic: topic, value: value, headers: headers}

    write!(producer, records)
    write!(producer, records)
    read = ctx.cluster |> Java.read(topic) |> Enum.map(&Map.take(&1, [:topic, :value, :headers]))
    assert :erlang.phash2(read) == :erlang.phash2(records ++ records)
  end

  test "a record over max.request.size gets an error that names the limit", ctx do
    topic = create_topic!(ctx.cluster)
    producer = start_producer!(ctx.servers)
    large = %{topic: topic, value: :binary.copy("v", 1_048_577)}

    assert [{:error, ^large, message}, {:ok, %{offset: 0}}] =
             producer |> Producer.sync_send([large, %{topic: topic}], 60_000) |> Enum.to_list()

    assert message =~ "max.request.size is 1048576"
    assert send_labelled(producer, large, :large) == :ok
    assert_receive {:result, :large, {:error, ^message}}
  end

  test "a batch over the topic's limit is split, and only a record over it fails", ctx do
    topic = create_topic!(ctx.cluster, configs: %{"max.message.bytes" => 10_000})
    producer = start_producer!(ctx.servers)
    sizes = for n <- 1..600, do: {n, if(n == 300, do: 20_000, else: 500)}
    records = for {n, size} <- sizes, do: %{topic: topic, value: String.pad_leading("#{n}", size)}
    results = producer |> Producer.sync_send(records, 60_000) |> Enum.to_list()

    assert {{:error, _record, message}, written} = List.pop_at(results, 299)
    assert message =~ "larger than the max message size"
    assert for({:ok, record} <- written, do: record.offset) == Enum.to_list(0..598)
    assert values(ctx.cluster, topic) == for({:ok, record} <- written, do: record.value)
    assert metric(producer, "batch-split-total") > 0
  end

  @tag min_kafka: "2.4"
  test "a record that the broker finds invalid does not take its batch with it", ctx do
    topic = create_topic!(ctx.cluster, configs: %{"cleanup.policy" => "compact"})
    producer = start_producer!(ctx.servers, %{"linger.ms" => 60_000})
    records = for key <- ["a", nil, "b"], do: %{topic: topic, key: key, value: key}

    assert [{:ok, %{offset: 0}}, {:error, _record, message}, {:ok, %{offset: 1}}] =
             producer |> Producer.sync_send(records, 60_000) |> Enum.to_list()

    assert message =~ "without key"
    assert values(ctx.cluster, topic) == ["a", "b"]
  end

  test "a malformed record raises in the caller, and sync_send then sends nothing", ctx do
    topic = create_topic!(ctx.cluster)
    producer = start_producer!(ctx.servers)

    for {fields, complaint} <- [
          {%{topic: :orders}, "topic must be a string"},
          {%{topic: String.duplicate("t", 250)}, "1 to 249 bytes"},
          {%{topic: <<255>>}, "topic must be UTF-8"},
          {%{partition: -1}, ":partition must be an integer"},
          {%{timestamp: 1.5}, ":timestamp must be an integer"},
          {%{key: 17}, ":key must be a binary"},
          {%{value: ["io", "data"]}, ":value must be a binary"},
          {%{headers: [trace: "1"]}, ":headers must be pairs"}
        ] do
      record = Map.merge(%{topic: topic}, fields)
      assert_raise ArgumentError, ~r/#{complaint}/, fn -> Producer.send(producer, record) end

      assert_raise ArgumentError, fn ->
        Producer.sync_send(producer, [%{topic: topic}, record])
      end
    end

    assert_raise ArgumentError, ~r/with a :topic/, fn -> Producer.send(producer, %{}) end

    assert_raise ArgumentError, ~r/unknown option :on_complete/, fn ->
      Producer.send(producer, %{topic: topic}, on_complete: & &1)
    end

    assert [%{offset: 0}] = write!(producer, [%{topic: topic}])
  end

  defp values(cluster, topic), do: cluster |> Java.read(topic) |> Enum.map(& &1.value)

  defp samples(topic) do
    now = System.os_time(:millisecond)

    shapes = [
      %{},
      %{key: "tombstone", value: nil},
      %{key: "", value: ""},
      %{key: <<0, 255>>, value: :rand.bytes(150_000), timestamp: now - 86_400_000},
      %{value: String.duplicate("grüße ", 50_000), partition: 1},
      %{value: "v", headers: [{"a", "1"}, {"a", "2"}, {"ü", ""}, {"null", nil}]}
    ]

    many = for n <- 1..1000, do: %{key: "#{n}", value: :rand.bytes(n), timestamp: now - n}
    Enum.map(shapes ++ many, &Map.put(&1, :topic, topic))
  end
end
