defmodule KafkaClient.Producer.FaultsTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Producing

  alias KafkaClient.Producer

  @small_batches %{"batch.size" => 200, "linger.ms" => 0, "retry.backoff.ms" => 10}

  test "lost requests and lost responses cause no duplicate and no reordering", ctx do
    topic = create_topic!(ctx.cluster, partitions: 3)
    proxy = start_proxy!(ctx.cluster)
    producer = start_producer!(Proxy.servers(proxy), @small_batches)
    history = History.new()

    for {direction, round} <- Enum.with_index([:response, :request, :response, :request]) do
      write!(producer, [%{topic: topic, value: "before #{round}"}])
      Proxy.cut_mid_frame(proxy, direction, :produce, times: 2)
      for n <- 1..300, do: send_noted(producer, history, numbered(topic, "#{round}-#{n}"))
    end

    assert [_last] = write!(producer, [%{topic: topic, value: "last"}])
    eventually(fn -> assert metric(producer, "record-retry-total") > 0 end)
    Producer.stop(producer)
    assert_all_written(history, Java.read(ctx.cluster, topic), 1200)
  end

  test "a load that takes a second socket stays in order while either is cut", ctx do
    %{proxy: proxy, producer: producer, topic: topic, history: history} = load = start_load(ctx)
    assert [_first, _second] = sockets_of_burst(load, 0)

    for {direction, round} <- Enum.with_index([:response, :request, :response, :request], 1) do
      Proxy.cut_mid_frame(proxy, direction, :produce, times: 3)
      burst(load, round)
    end

    assert metric(producer, "record-retry-total") > 0
    Producer.stop(producer)
    assert_all_written(history, Java.read(ctx.cluster, topic), 2500)
  end

  test "a second socket that cannot be opened is done without, in silence", ctx do
    %{proxy: proxy, producer: producer, topic: topic} = load = start_load(ctx)
    write!(producer, [%{topic: topic, value: "opens the first"}])
    Proxy.refuse(proxy)

    log =
      ExUnit.CaptureLog.capture_log(fn ->
        assert [_first] = sockets_of_burst(load, 0)
        Producer.stop(producer)
      end)

    refute log =~ hd(Proxy.servers(proxy))
    assert_all_written(load.history, Java.read(ctx.cluster, topic), 500)
  end

  @tag :slow
  test "a second socket that has idled is not trusted", ctx do
    load = start_load(ctx)
    assert [first, second] = sockets_of_burst(load, 0)
    Process.sleep(10_500)
    assert [^first, another] = sockets_of_burst(load, 1)
    assert another != second
  end

  @tag cluster: [properties: %{"auto.create.topics.enable" => true}]
  test "a producer that timed out through an outage works again, and repeats nothing", ctx do
    timeouts = %{"delivery.timeout.ms" => 4000, "request.timeout.ms" => 3000}
    producer = start_producer!(ctx.servers, Map.merge(@small_batches, timeouts))
    history = History.new()
    record = %{topic: ctx.topic, value: "probe"}

    probe = fn ->
      record = %{record | value: unique("probe")}
      producer |> Producer.sync_send([record], 60_000) |> Enum.to_list()
    end

    eventually(fn -> assert [{:ok, _record}] = probe.() end)
    sender = keep_sending(producer, history, ctx.topic)
    Cluster.kill_broker(ctx.cluster)
    assert [{:error, _record, :timeout}] = probe.()
    Cluster.start_broker(ctx.cluster)

    eventually(fn -> assert [{:ok, _record}] = probe.() end)
    stop_sending(sender)
    Producer.stop(producer)
    History.assert_clean(history, Java.read(ctx.cluster, ctx.topic))
    assert [_ | _] = for({_time, {:sent, value, :unknown}} <- History.events(history), do: value)
  end

  test "records that timed out in a stalled network and arrive late are not repeated", ctx do
    topic = create_topic!(ctx.cluster)
    proxy = start_proxy!(ctx.cluster)
    timeouts = %{"delivery.timeout.ms" => 1500, "request.timeout.ms" => 1000}
    producer = start_producer!(Proxy.servers(proxy), Map.merge(@small_batches, timeouts))
    history = History.new()

    probe = fn ->
      Enum.to_list(Producer.sync_send(producer, [numbered(topic, unique("probe"))], 60_000))
    end

    eventually(fn -> assert [{:ok, _record}] = probe.() end)
    sender = keep_sending(producer, history, topic)
    Proxy.stall(proxy)
    assert [{:error, _record, :timeout}] = probe.()
    Proxy.heal(proxy)

    eventually(fn -> assert [{:ok, _record}] = probe.() end)
    stop_sending(sender)
    Producer.stop(producer)
    History.assert_clean(history, Java.read(ctx.cluster, topic))
  end

  @tag cluster: [brokers: 3]
  test "leader moves and a killed broker cause no loss, duplicate or reordering", ctx do
    topic = create_topic!(ctx.cluster, partitions: 6, configs: %{"min.insync.replicas" => 2})
    producer = start_producer!(ctx.servers, @small_batches)
    history = History.new()
    write!(producer, for(n <- 0..5, do: %{topic: topic, partition: n, value: "first #{n}"}))
    sender = keep_sending(producer, history, topic)

    for round <- 1..2, partition <- 0..5 do
      leader = Java.Admin.leader(ctx.cluster, {topic, partition})
      Java.Admin.move_leader(ctx.cluster, {topic, partition}, rem(leader + round - 1, 3) + 1)
    end

    Cluster.kill_broker(ctx.cluster, Java.Admin.leader(ctx.cluster, {topic, 0}))
    write!(producer, [%{topic: topic, partition: 0, value: "after the kill"}])
    count = stop_sending(sender)
    assert metric(producer, "record-retry-total") > 0
    Producer.stop(producer)
    assert_all_written(history, Java.read(ctx.cluster, topic), count)
  end

  @tag cluster: [brokers: 2]
  test "a sequence error on one partition leaves another's unresolved batch its epoch", ctx do
    topic = create_topic!(ctx.cluster, replicas: [[1], [2]])
    proxy = start_proxy!(ctx.cluster)
    producer = start_producer!(Proxy.servers(proxy))
    record = &%{topic: topic, partition: &1, value: &2}
    write!(producer, [record.(0, "first"), record.(1, "first")])

    Proxy.hook(proxy, :request, :produce, &skip_a_number/1, broker: 1, times: 1)
    Proxy.observe(proxy, :request, :produce)
    Proxy.hold(proxy, :response, :produce, broker: 2)
    send_labelled(producer, record.(1, "unresolved"), :unresolved)
    assert_receive {:held, response}
    assert next_numbering(2) == [epoch: 0, sequence: 1]

    assert [%{offset: 1}] = write!(producer, [record.(0, "refused")])
    assert next_numbering(1) == [epoch: 0, sequence: 2]
    assert next_numbering(1) == [epoch: 1, sequence: 0]

    Proxy.release(response, :cut)
    assert next_numbering(2) == [epoch: 0, sequence: 1]
    assert_receive {:result, :unresolved, {:ok, 1, 1, _timestamp}}

    assert Enum.group_by(Java.read(ctx.cluster, topic), & &1.partition, & &1.value) ==
             %{0 => ["first", "refused"], 1 => ["first", "unresolved"]}
  end

  test "a topic that is deleted and created again takes records again", ctx do
    topic = create_topic!(ctx.cluster)
    producer = start_producer!(ctx.servers)
    write!(producer, [%{topic: topic}, %{topic: topic}])
    Java.Admin.delete_topic(ctx.cluster, topic)
    Java.Admin.create_topic(ctx.cluster, topic)
    assert [%{offset: 0}] = write!(producer, [%{topic: topic}])
  end

  test "records wait while the broker cannot grant a producer id yet", ctx do
    topic = create_topic!(ctx.cluster)
    proxy = start_proxy!(ctx.cluster)
    Proxy.fail(proxy, :init_producer_id, _coordinator_loading = 14, times: 2)
    assert [%{offset: 0}] = write!(start_producer!(Proxy.servers(proxy)), [%{topic: topic}])
    assert Proxy.count(proxy, :init_producer_id) >= 3
  end

  test "a producer that may not have an id fails its records, and exits with the cause", ctx do
    topic = create_topic!(ctx.cluster)
    proxy = start_proxy!(ctx.cluster)
    Proxy.fail(proxy, :init_producer_id, _cluster_authorization_failed = 31)
    Proxy.stall(proxy)
    producer = start_producer!(Proxy.servers(proxy))
    monitor = Process.monitor(producer)
    send_labelled(producer, %{topic: topic}, :only)
    Proxy.heal(proxy)

    assert_receive {:DOWN, ^monitor, _, _, %{reason: :cluster_authorization_failed} = error}
    assert_received {:result, :only, {:error, message}}
    assert message == error.message and message =~ "enable.idempotence"
  end

  defp numbered(topic, value), do: %{topic: topic, key: value, value: value}

  defp next_numbering(broker) do
    assert_receive {:frame, %Frame{broker: ^broker} = frame}
    {_before, <<_::binary-30, epoch::16, sequence::32, _::binary>>, _after} = split_batch(frame)
    [epoch: epoch, sequence: sequence]
  end

  # The gap makes the broker itself answer OUT_OF_ORDER_SEQUENCE_NUMBER.
  defp skip_a_number(frame) do
    {before, <<head::binary-32, sequence::32, tail::binary>>, rest} = split_batch(frame)
    checked = <<head::binary, sequence + 1::32, tail::binary>>
    %{frame | bytes: <<before::binary, crc32c(checked)::32, checked::binary, rest::binary>>}
  end

  # A request's only batch is found by its leader epoch and magic byte. Returns the bytes before
  # its CRC, those that the CRC covers, and the rest.
  defp split_batch(%Frame{bytes: bytes}) do
    {start, 5} = :binary.match(bytes, <<-1::32, 2>>)
    size = :binary.decode_unsigned(binary_part(bytes, start, -4)) - 9
    {before, <<_crc::32, batch::binary>>} = :erlang.split_binary(bytes, start + 5)
    {checked, rest} = :erlang.split_binary(batch, size)
    {before, checked, rest}
  end

  defp crc32c(bytes) do
    shift = fn _bit, crc -> Bitwise.bxor(div(crc, 2), rem(crc, 2) * 0x82F63B78) end
    add = fn byte, crc -> Enum.reduce(1..8, Bitwise.bxor(crc, byte), shift) end
    0xFFFFFFFF - Enum.reduce(:binary.bin_to_list(bytes), 0xFFFFFFFF, add)
  end

  defp keep_sending(producer, history, topic) do
    Task.async(fn ->
      Enum.reduce_while(Stream.iterate(20, &(&1 + 20)), 0, fn count, _ ->
        for n <- (count - 19)..count, do: send_noted(producer, history, numbered(topic, "#{n}"))

        receive do
          :stop -> {:halt, count}
        after
          10 -> {:cont, count}
        end
      end)
    end)
  end

  defp stop_sending(sender) do
    send(sender.pid, :stop)
    Task.await(sender, 60_000)
  end

  defp assert_all_written(history, log, count) do
    History.assert_clean(history, log)
    assert Enum.count(History.events(history), &match?({_, {:sent, _, {:ok, _, _}}}, &1)) == count
  end

  # Its requests are so small that a burst needs a second socket.
  defp start_load(ctx) do
    proxy = start_proxy!(ctx.cluster)
    Proxy.delay(proxy, 5)
    params = Map.put(@small_batches, "max.request.size", 500)

    %{
      topic: create_topic!(ctx.cluster, partitions: 6),
      proxy: proxy,
      producer: start_producer!(Proxy.servers(proxy), params),
      history: History.new()
    }
  end

  defp burst(%{producer: producer, topic: topic, history: history}, round) do
    for n <- 1..500, do: send_noted(producer, history, numbered(topic, "#{round}-#{n}"))
    write!(producer, for(n <- 0..5, do: %{topic: topic, partition: n, value: "#{round}/#{n}"}))
  end

  defp sockets_of_burst(%{proxy: proxy} = load, round) do
    observer = Proxy.observe(proxy, :request, :produce)
    burst(load, round)
    Proxy.unhook(proxy, observer)
    Enum.uniq(observed_sockets())
  end

  defp observed_sockets do
    receive do
      {:frame, %{reader: socket}} -> [socket | observed_sockets()]
    after
      0 -> []
    end
  end
end
