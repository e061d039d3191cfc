defmodule KafkaClient.Consumer.TelemetryTest do
  # A handler for a per-record event changes the way of every consumer's records.
  use KafkaClient.Test.Case, async: false

  @compile {:no_warn_undefined, :telemetry}

  import KafkaClient.Test.{Consuming, Events}

  alias KafkaClient.Consumer.{Feed, Poller, Settings}
  alias KafkaClient.Error

  @moduletag :telemetry

  @queue_start [:record, :queue, :start]
  @queue_stop [:record, :queue, :stop]

  setup_all do
    [small: seeded_topic!(Cluster.shared(), 5)]
  end

  describe "per record" do
    test "the poller starts each record's time in the queue, and the user ends it", context do
      watch_events([@queue_start, @queue_stop, [:port, :stop]])
      began = System.system_time()
      poller = start_poller!(context.cluster, [context.small])

      for record <- receive_records(poller, 5) do
        meta = Poller.telemetry_meta(record)
        assert_received {:event, ^poller, @queue_start, start, ^meta}
        assert start == %{system_time: start.system_time, monotonic_time: record.received_at}
        assert start.system_time in began..System.system_time()

        assert_received {:event, ^poller, [:port, :stop], port, port_meta}
        assert %{system_time: now, duration: duration, transfer_time: transfer} = port
        assert port_meta == %{} and duration in 0..(now - began) and transfer in 0..(now - began)

        refute_received {:event, _, @queue_stop, _, _}
        assert Poller.started_processing(record) == :ok
        assert_received {:event, _, @queue_stop, %{system_time: _} = stop, ^meta}
        assert stop.duration == stop.monotonic_time - record.received_at
      end

      refute_received {:event, _, _, _, _}
    end

    test "a stream ends each record's time in the queue as it yields it", context do
      watch_events([@queue_start, @queue_stop])

      KafkaClient.Consumer.Stream.new(servers: context.servers, subscriptions: [context.small])
      |> Stream.drop(1)
      |> Stream.take(5)
      |> Enum.each(fn {:record, record} ->
        meta = Poller.telemetry_meta(record)
        assert_received {:event, _, @queue_start, _, ^meta}
        assert_received {:event, _, @queue_stop, _, ^meta}
        refute_received {:event, _, @queue_stop, _, _}
      end)
    end

    test "a consumer's records are delivered even while its handler is busy", context do
      watch_events([@queue_start, @queue_stop])
      topic = seeded_topic!(context.cluster, 1)
      test = self()

      handler = fn notification ->
        with {:records, records} <- notification do
          send(test, {:handling, self(), offsets(records)})
          receive do: (:go -> :ok)
        end
      end

      start_consumer!(context.cluster, [topic], handler: handler, max_batch_size: 3, drain: 0)
      assert_receive {:handling, worker, [0]}
      for _ <- 1..4, do: Java.seed(context.cluster, topic, 2)
      for offset <- 0..8, do: assert_receive({:event, _, @queue_start, _, %{offset: ^offset}})
      assert_received {:event, ^worker, @queue_stop, _, %{offset: 0}}
      refute_receive {:event, _, @queue_stop, _, _}

      for expected <- [[1, 2, 3], [4, 5, 6], [7, 8]] do
        send(worker, :go)
        assert_receive {:handling, ^worker, batch}
        assert batch == expected
      end
    end

    test "a backlog has each event once, in order, for one handler or two", context do
      %{cluster: cluster, servers: servers} = context
      topic = create_topic!(cluster)
      values = for n <- 1..400, do: String.duplicate("#{n}", 40)
      Java.produce(cluster, topic, values, compression: :lz4)
      watch_events([@queue_start, @queue_stop])
      test = self()
      options = [servers: servers, subscriptions: [topic], handler: &send(test, &1)]

      for handlers <- 1..2 do
        if handlers == 2, do: attach!(@queue_start, &__MODULE__.ignore/4)
        start_supervised!({KafkaClient.Consumer, [max_batch_size: 150] ++ options}, id: handlers)
        assert_receive :caught_up

        batches = handled_batches()
        assert Enum.all?(batches, &(length(&1) <= 150))
        assert for(batch <- batches, record <- batch, do: record.value) == values

        for record <- Enum.concat(batches) do
          assert_received {:event, _, @queue_start, %{monotonic_time: began}, start_meta}
          assert_received {:event, _, @queue_stop, _, stop_meta}
          assert began == record.received_at
          assert start_meta == Poller.telemetry_meta(record) and stop_meta == start_meta
        end

        refute_received {:event, _, _, _, _}
      end
    end

    @tag :capture_log
    test "a handler that fails in a backlog is detached, and no record is lost", context do
      attach!(@queue_start, &__MODULE__.fail/4)
      topic = seeded_topic!(context.cluster, 400)
      assert context.cluster |> start_poller!([topic]) |> consume_all() |> length() == 400
      assert :telemetry.list_handlers([:kafka_client, :consumer | @queue_start]) == []
    end

    test "a reader that crashed in mid-take can still give its records back", context do
      watch_events([@queue_start])
      options = [processor: self(), servers: context.servers, subscriptions: [context.small]]
      poller = Poller.Server.start_link_for_caller(Settings.new!(options, Poller.schema()))
      assert_receive {^poller, {:feed, outdated}}

      assert {%{records: [%{offset: 0}]}, _feed} = Feed.take(outdated, 1)
      assert {_count, feed} = Feed.redeliver(outdated, 0)
      refute Feed.pending?(feed)
      assert_receive {^poller, {:feed, again}}
      assert {%{records: [%{offset: 0}]}, _feed} = Feed.take(again, 1)
    end

    test "a handler that is attached while one is busy sees the next record", context do
      topic = seeded_topic!(context.cluster, 1)
      test = self()

      handler = fn notification ->
        with {:records, _} <- notification, do: Process.sleep(send(test, :infinity))
      end

      start_consumer!(context.cluster, [topic], handler: handler, drain: 0)
      assert_receive :infinity
      watch_events([@queue_start])
      Java.seed(context.cluster, topic, 1)
      assert_receive {:event, _, @queue_start, _, %{offset: 1}}
    end

    test "a handler that is attached just after one record has all events of the next", context do
      %{cluster: cluster, servers: servers} = context
      topic = create_topic!(cluster)
      producer = Java.producer(cluster)
      test = self()
      options = [servers: servers, subscriptions: [topic], handler: &send(test, &1)]
      start_supervised!({KafkaClient.Consumer, options})
      events = for event <- [@queue_start, @queue_stop], do: [:kafka_client, :consumer | event]
      on_exit(fn -> apply(:telemetry, :detach, [topic]) end)

      for offset <- 1..39//2 do
        Java.send_records(producer, topic, ["unwatched"])
        assert_receive {:records, [%{value: "unwatched"}]}
        forward = &KafkaClient.Test.Events.forward_event/4
        :ok = apply(:telemetry, :attach_many, [topic, events, forward, test])
        Java.send_records(producer, topic, ["watched"])
        assert_receive {:event, _, @queue_start, _, %{offset: ^offset}}
        assert_receive {:event, _, @queue_stop, _, %{offset: ^offset}}
        :ok = apply(:telemetry, :detach, [topic])
      end
    end

    test "attaching and detaching under load loses and repeats nothing", context do
      topic = seeded_topic!(context.cluster, 40_000, partitions: 2)
      test = self()

      handler = fn notification ->
        send(test, {:consumer, notification})
        Process.sleep(1)
      end

      start_consumer!(context.cluster, [topic], handler: handler, max_batch_size: 100)
      event = [:kafka_client, :consumer | @queue_start]

      toggle = fn
        %{partition: 0, offset: offset} when rem(offset, 4000) == 0 ->
          :telemetry.attach(__MODULE__, event, &__MODULE__.ignore/4, nil)

        %{partition: 0, offset: offset} when rem(offset, 2000) == 0 ->
          :telemetry.detach(__MODULE__)

        _record ->
          :ok
      end

      on_exit(fn -> :telemetry.detach(__MODULE__) end)
      records = receive_records(:consumer, 40_000, toggle)
      for partition <- 0..1, do: assert(offsets(records, partition) == Enum.to_list(0..19_999))
      assert_receive {:consumer, :caught_up}
    end
  end

  test "a span surrounds each call of a handler with records", %{small: topic} = context do
    watch_events(for phase <- [:start, :stop, :exception], do: [:records, :handler, phase])
    handler = &with({:records, _} <- &1, do: Process.put(:failed, true) || raise("once"))
    start_consumer!(context.cluster, [topic], handler: handler)

    assert_receive {:event, worker, [:records, :handler, :start], %{system_time: _}, _}
    assert_receive {:event, ^worker, [:records, :handler, :exception], %{duration: _}, failure}
    assert %{kind: :error, reason: %RuntimeError{message: "once"}, stacktrace: [_ | _]} = failure

    assert_receive {:event, ^worker, [:records, :handler, :stop], %{duration: _}, metadata}
    expected = Java.read(context.cluster, topic)
    assert metadata.records == Enum.map(expected, &Poller.telemetry_meta/1)
  end

  test "pauses and resumes say whether load or a call caused them", %{small: topic} = context do
    watch_events([:pause, :resume])
    poller = start_poller!(context.cluster, [topic], max_unacked_records: 4)
    records = receive_records(poller, 4)
    assert_receive {:event, _, [:pause], _, %{topic: ^topic, partition: 0, reason: :load}}

    Poller.ack(records)
    assert_receive {:event, _, [:resume], _, %{topic: ^topic, partition: 0, reason: :load}}

    for change <- [:pause, :resume] do
      apply(Poller, change, [poller, [{topic, 0}]])
      assert_receive {:event, _, [^change], _, %{topic: ^topic, partition: 0, reason: :call}}
    end

    refute_receive {:event, _, _, _, _}
  end

  test "connections, fetches and trouble are reported", %{small: topic} = context do
    watch_events([:connected, :disconnected, :fetch, :error])
    {proxy, [address] = servers} = proxied(context.cluster)
    poller = start_poller!(servers, [topic])

    assert_receive {:event, _, [:connected], _, %{client: ^poller, address: ^address}}
    assert_receive {:event, _, [:fetch], fetch, %{client: ^poller, broker: 1}}
    assert %{bytes: bytes, buffered_bytes: buffered, duration: duration, throttle_time: 0} = fetch
    assert bytes in 61..200 and buffered >= bytes and duration > 0

    Proxy.refuse(proxy)
    Proxy.cut(proxy)
    assert_receive {:event, _, [:disconnected], _, %{address: ^address, error: lost}}
    assert %Error{reason: :disconnected} = lost

    assert_receive {:event, _, [:error], _,
                    %{client: ^poller, error: %Error{reason: :unreachable}}}
  end

  test "an offset reset and a stuck ack are reported", %{small: topic} = context do
    watch_events([:offset_reset, :stuck])
    start_poller!(context.cluster, [{topic, 0, 99}], stuck_after: 100)

    assert_receive {:event, _, [:offset_reset], %{from: 99, to: 0}, reset}
    assert %{topic: ^topic, partition: 0, reason: :out_of_range} = reset
    assert_receive {:event, _, [:stuck], %{duration: age}, %{topic: ^topic, offset: 0}}
    assert System.convert_time_unit(age, :native, :millisecond) >= 100
  end

  test "a bad batch is reported with its place", %{cluster: cluster} do
    watch_events([:error])
    topic = create_topic!(cluster)
    Java.produce(cluster, topic, ["damaged"])
    {proxy, servers} = proxied(cluster)
    Proxy.corrupt(proxy, "damaged")
    start_poller!(servers, [topic])

    assert_receive {:event, _, [:error], _, %{error: error}}
    assert %Error{reason: :corrupt_batch, topic: ^topic, partition: 0, offset: 0} = error
  end

  def ignore(_event, _measurements, _metadata, nil), do: :ok
  def fail(_event, _measurements, %{offset: offset}, nil), do: true = offset < 100

  defp handled_batches do
    receive do
      {:records, records} -> [records | handled_batches()]
    after
      0 -> []
    end
  end

  defp attach!(event, handler) do
    id = make_ref()
    :ok = :telemetry.attach(id, [:kafka_client, :consumer | event], handler, nil)
    on_exit(fn -> :telemetry.detach(id) end)
  end
end
