defmodule KafkaClient.Consumer.BatchesTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.OsProcess

  @codecs [:none, :gzip, :snappy, :lz4, :zstd]

  describe "contents" do
    test "every codec reads alike, whether Java or librdkafka wrote it", %{cluster: cluster} do
      topic = create_topic!(cluster, partitions: 2)

      records =
        for n <- 1..400, do: %{key: "key #{n}", value: String.duplicate("value #{n} ", 60)}

      for codec <- @codecs do
        # These batches span several of each codec's blocks.
        large = %{"batch.size" => 300_000}
        Java.produce(cluster, topic, records, partition: 0, compression: codec, properties: large)
        Kcat.produce(cluster, topic, records, partition: 1, compression: codec, headers: [a: "b"])
      end

      expected = Java.read(cluster, topic)
      assert length(expected) == 4000

      for binaries <- [:copied, :shared] do
        poller = start_poller!(cluster, [topic], binaries: binaries)
        assert as_read(consume_all(poller)) == expected
      end

      poller = start_poller!(cluster, [{topic, :all, 1999}])
      assert offsets(consume_all(poller)) == [1999, 1999]
    end

    test "nulls, empties, raw bytes, repeated headers and timestamps survive", context do
      topic = create_topic!(context.cluster)
      bytes = :binary.list_to_bin(Enum.to_list(0..255))
      headers = [{"a", "1"}, {"b", nil}, {"a", ""}, {"", bytes}, {"é", "2"}, {"a", "1"}]

      records = [
        %{key: nil, value: nil, headers: [], timestamp: 1_700_000_000_000},
        %{key: "", value: "", headers: headers, timestamp: 0},
        %{key: bytes, value: nil, headers: [], timestamp: 1},
        %{key: nil, value: bytes, headers: headers, timestamp: 1_000_000_000_000}
      ]

      Java.produce(context.cluster, topic, records)
      read = context.cluster |> start_poller!([topic]) |> consume_all()
      assert Enum.map(read, &Map.take(&1, [:key, :value, :headers, :timestamp])) == records
    end

    test "records that repeat part of the one before keep their own", %{cluster: cluster} do
      :rand.seed(:exsss, 1)
      # Those of one length differ in a single byte: the first, the middle one or the last.
      texts =
        for size <- [1, 7, 8, 11, 16, 17] do
          for at <- [0, div(size, 2), size - 1, size],
              do: for(n <- 0..(size - 1), into: "", do: if(n == at, do: "b", else: "a"))
        end

      header = &{Enum.random(&1), Enum.random([nil, "" | &1])}

      records =
        for n <- 0..1199 do
          headers =
            Enum.take(
              Stream.repeatedly(fn -> header.(Enum.at(texts, div(n, 200))) end),
              Enum.random(0..3)
            )

          %{headers: headers, timestamp: Enum.random(0..2)}
        end

      topic = create_topic!(cluster)
      Java.produce(cluster, topic, records)

      for binaries <- [:copied, :shared] do
        read = cluster |> start_poller!([topic], binaries: binaries) |> consume_all()
        assert Enum.map(read, &Map.take(&1, [:headers, :timestamp])) == records
      end
    end

    test "with LogAppendTime a record has the broker's time", %{cluster: cluster} do
      topic = create_topic!(cluster, configs: %{"message.timestamp.type" => "LogAppendTime"})
      records = for n <- 1..3, do: %{timestamp: n}

      written =
        Enum.flat_map([:none, :lz4], &Java.produce(cluster, topic, records, compression: &1))

      read = cluster |> start_poller!([topic]) |> consume_all()
      assert Enum.map(read, & &1.timestamp) == Enum.map(written, & &1.timestamp)
      assert Enum.all?(read, &(&1.timestamp > 3))
    end

    @tag :slow
    @tag cluster: [version: "2.8.2"]
    test "the two old message formats read as Java reads them", %{cluster: cluster} do
      for format <- ["0.9.0", "0.10.2"] do
        topic = create_topic!(cluster, configs: %{"message.format.version" => format})

        for codec <- @codecs -- [:zstd] do
          plain = %{"enable.idempotence" => false}
          Java.seed(cluster, topic, 50, key_size: 4, compression: codec, properties: plain)
        end

        expected = Java.read(cluster, topic)
        assert length(expected) == 200
        assert cluster |> start_poller!([topic]) |> consume_all() |> as_read() == expected

        inside_a_wrapper = start_poller!(cluster, [{topic, 0, 75}])
        assert as_read(consume_all(inside_a_wrapper)) == Enum.drop(expected, 75)
      end
    end
  end

  describe "transactions" do
    test "an open one holds back all that follows it", %{cluster: cluster} do
      topic = create_topic!(cluster)
      producer = transactional(cluster)
      Java.begin(producer)
      Java.send_records(producer, topic, numbered("open", 10))
      Java.produce(cluster, topic, numbered("plain", 10))

      {proxy, servers} = proxied(cluster)
      poller = start_poller!(servers, [topic], params: %{"fetch.max.wait.ms" => 100})
      assert consume_all(poller) == []

      # Neither time nor a run of empty responses may be taken for a gap in the log.
      for _second <- 1..10 do
        refute_records(poller, 1000)
        assert %{position: 0, lag: 0} = stats(poller, {topic, 0})
      end

      assert Proxy.count(proxy, :fetch) > 20

      Java.commit(producer)
      assert values(consume(poller, 20)) == numbered("open", 10) ++ numbered("plain", 10)
      eventually(fn -> assert %{position: 21, lag: 0} = stats(poller, {topic, 0}) end)
    end

    test "an abort between two commits of one producer hides only itself", %{cluster: cluster} do
      topic = create_topic!(cluster)
      producer = transactional(cluster)

      for {name, finish} <- [first: &Java.commit/1, second: &Java.abort/1, third: &Java.commit/1] do
        Java.begin(producer)
        Java.send_records(producer, topic, numbered(name, 3))
        finish.(producer)
      end

      eventually(fn -> length(Java.read(cluster, topic)) == 6 end)
      read = cluster |> start_poller!([topic]) |> consume_all()
      assert values(read) == numbered(:first, 3) ++ numbered(:third, 3)
    end

    test "aborted records never arrive, wherever reading starts or a fetch ends", context do
      %{cluster: cluster} = context
      topic = create_topic!(cluster)
      [a, b] = for _ <- 1..2, do: transactional(cluster)

      for {first, second} <- [commit: :abort, abort: :commit, commit: :commit, abort: :abort] do
        Enum.each([a, b], &Java.begin/1)

        for _ <- 1..2, {producer, outcome} <- [{a, first}, {b, second}] do
          Java.send_records(producer, topic, numbered(outcome, 2))
        end

        apply(Java, first, [a])
        apply(Java, second, [b])
      end

      eventually(fn -> Java.Admin.end_offsets(cluster, topic) == %{{topic, 0} => 40} end)
      committed = Java.read(cluster, topic)
      assert length(committed) == 16
      assert Enum.all?(committed, &(&1.value =~ "commit"))

      # The log ends in markers, which must not keep :caught_up away.
      for start <- 0..40, fetch_bytes <- [1, 1_000_000] do
        params = %{"max.partition.fetch.bytes" => fetch_bytes}
        poller = start_poller!(cluster, [{topic, 0, start}], params: params)
        assert as_read(consume_all(poller)) == Enum.filter(committed, &(&1.offset >= start))
        Poller.stop(poller)
      end

      poller = start_poller!(cluster, [topic], params: %{"isolation.level" => "read_uncommitted"})
      everything = Java.read(cluster, topic, isolation: :read_uncommitted)
      assert length(everything) == 32
      assert as_read(consume_all(poller)) == everything
    end
  end

  test "a compacted topic is read to its end, from any offset", %{cluster: cluster} do
    eager = %{"cleanup.policy" => "compact", "min.cleanable.dirty.ratio" => 0, "segment.ms" => 1}
    topic = create_topic!(cluster, configs: eager)

    write = fn keys ->
      Java.produce(cluster, topic, for(k <- keys, do: %{key: "#{k}", value: "v"}))
    end

    # The last batch overwrites the end of the first, all of the second and the start of the third.
    Enum.each([0..4, 5..9, 10..14, 3..11], write)

    survivors =
      eventually(fn ->
        write.([unique("roll")])
        survivors = Java.read(cluster, topic)
        assert [0, 1, 2, 12 | _] = offsets(survivors)
        survivors
      end)

    for start <- [0, 3, 4, 7, 10, 12], fetch_bytes <- [1, 1_000_000] do
      params = %{"max.partition.fetch.bytes" => fetch_bytes}
      poller = start_poller!(cluster, [{topic, 0, start}], params: params)
      assert as_read(consume_all(poller)) == Enum.filter(survivors, &(&1.offset >= start))
      assert %{lag: 0} = stats(poller, {topic, 0})
    end
  end

  test "a log that ends in a compacted gap is caught up with", %{cluster: cluster} do
    topic = create_topic!(cluster, configs: %{"segment.ms" => 1})
    # Compaction removes records with no key, even the last.
    Java.produce(cluster, topic, [%{key: "kept", value: "v"}])
    Java.produce(cluster, topic, numbered("keyless", 4))

    # An open transaction closes their segment to writes, and adds nothing that can be read.
    producer = transactional(cluster)
    Java.begin(producer)
    Java.send_records(producer, topic, [%{key: "open", value: "v"}])
    eager = %{"cleanup.policy" => "compact", "min.cleanable.dirty.ratio" => 0}
    Java.Admin.alter_configs(cluster, {:topic, topic}, eager)
    eventually(fn -> assert offsets(Java.read(cluster, topic)) == [0] end)

    for start <- 0..5, fetch_bytes <- [1, 1_000_000] do
      params = %{"max.partition.fetch.bytes" => fetch_bytes}
      poller = start_poller!(cluster, [{topic, 0, start}], params: params)
      assert offsets(consume_all(poller)) == Enum.to_list(start..0//1)
      assert %{position: 5, lag: 0} = stats(poller, {topic, 0})
    end

    Java.abort(producer)
  end

  describe "a batch that cannot be read" do
    setup %{cluster: cluster} do
      watch_logs()
      topic = create_topic!(cluster, partitions: 2)
      Java.produce(cluster, topic, ["a", "b"], partition: 0)
      [topic: topic]
    end

    test "is logged once and never skipped, and other partitions flow", context do
      %{cluster: cluster, topic: topic} = context
      for batch <- [["damaged"], ["c"]], do: Java.produce(cluster, topic, batch, partition: 0)
      {proxy, servers} = proxied(cluster)
      damage = Proxy.corrupt(proxy, "damaged")
      Proxy.observe(proxy, :response, :fetch)
      poller = start_poller!(servers, [topic])

      assert values(consume(poller, 2)) == ["a", "b"]
      assert assert_log(poller, :error, "#{topic} partition 0 offset 2") =~ "checksum"
      for _try <- 1..3, do: await_fetch_of("amaged")

      Java.produce(cluster, topic, ["flows"], partition: 1)
      assert values(consume(poller, 1)) == ["flows"]
      assert %{position: 2} = stats(poller, {topic, 0})
      refute_received {^poller, :caught_up}
      refute_received {:log, ^poller, _, _}

      Proxy.unhook(proxy, damage)
      assert values(consume_all(poller)) == ["damaged", "c"]
    end

    test "passes when check.crcs is off and only its checksum is wrong", context do
      Java.produce(context.cluster, context.topic, ["damaged"], partition: 0)
      {proxy, servers} = proxied(context.cluster)
      Proxy.corrupt(proxy, "damaged")
      poller = start_poller!(servers, [context.topic], params: %{"check.crcs" => false})
      assert values(consume_all(poller)) == ["a", "b", "eamaged"]
    end

    test "is logged if it inflates past the limit, and a seek gets past it", context do
      %{cluster: cluster, topic: topic} = context

      # Given a file, kcat sends it as one value.
      file = Path.join(OsProcess.scratch_directory(), "value")
      File.write!(file, List.duplicate(:binary.copy("z", 1024 * 1024), 129))
      target = ~w(-P -b #{hd(context.servers)} -t #{topic} -p 0)
      OsProcess.run!("kcat", target ++ ~w(-z zstd -X message.max.bytes=200000000) ++ [file])
      Java.produce(cluster, topic, ["c"], partition: 0)
      poller = start_poller!(cluster, [topic])

      assert values(consume(poller, 2)) == ["a", "b"]
      assert assert_log(poller, :error, "#{topic} partition 0 offset 2") =~ "128 MiB"
      Java.produce(cluster, topic, ["flows"], partition: 1)
      assert values(consume(poller, 1)) == ["flows"]

      Poller.seek(poller, {topic, 0}, 3)
      assert values(consume_all(poller)) == ["c"]
    end
  end

  defp transactional(cluster), do: Java.producer(cluster, transactional_id: unique("writer"))

  defp numbered(prefix, count), do: for(n <- 1..count, do: "#{prefix} #{n}")

  defp await_fetch_of(bytes) do
    assert_receive {:frame, frame}
    unless String.contains?(frame.bytes, bytes), do: await_fetch_of(bytes)
  end
end
