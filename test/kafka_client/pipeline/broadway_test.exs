defmodule KafkaClient.Pipeline.BroadwayTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureLog
  import KafkaClient.Test.Pipeline

  alias Broadway.Message
  alias KafkaClient.Consumer.Poller

  @compile {:no_warn_undefined, [Broadway, Broadway.Message]}
  @moduletag :broadway

  @batchers [default: [concurrency: 2, batch_size: 50, batch_timeout: 20]]

  for stage <- ["Processor_default_0", "Batcher_default", "BatchProcessor_default_0"] do
    test "messages that are lost with #{stage} arrive again", context do
      topic = seeded_topic!(context, 1, 2000)
      {test, first?} = {self(), first()}

      hold = fn messages ->
        if Enum.any?(List.wrap(messages), &(&1.metadata.offset == 700)) and first?.() do
          send(test, {:holding, self()})
          receive do: (:never -> :ok)
        end

        messages
      end

      callbacks =
        if unquote(stage) =~ "Batch",
          do: [batch: &report(:handled, test).(hold.(&1))],
          else: [message: hold, batch: report(:handled)]

      # A stage that is busy when its supervisor restarts it is killed after this long.
      name = start!(options(context, topic), [batchers: @batchers, shutdown: 200] ++ callbacks)
      [producer] = Enum.map(Broadway.producer_names(name), &Process.whereis/1)
      assert_receive {:holding, _stage}
      Process.exit(Process.whereis(process_name(name, unquote(stage))), :kill)

      await_commits(context, topic)
      offsets = Enum.map(collected(:handled), & &1.offset)
      assert offsets |> Enum.uniq() |> Enum.sort() == Enum.to_list(0..1999)
      assert Process.alive?(producer)
    end
  end

  for ordering <- [:partition, :none] do
    test "with ordering: :#{ordering}, a processor may be replaced before the producer hears of it",
         context do
      topic = seeded_topic!(context, 2, 100)
      options = options(context, topic, ordering: unquote(ordering), notify: self())
      name = start!(options, message: report(:handled))
      assert_receive {producer, {:assigned, _partitions}}
      await_commits(context, topic)

      # The producer monitors the second processor only when it reads its subscription. By then
      # the third has subscribed too, ahead of that monitor's message.
      :sys.suspend(producer)
      for _ <- 1..2, do: replace(process_name(name, "Processor_default_0"))
      Java.seed(context.cluster, topic, 900, first: 100)
      :sys.resume(producer)

      await_commits(context, topic)
      assert collected(:handled) |> Enum.uniq_by(& &1.data) |> length() == 1000
      assert Process.alive?(producer)
    end
  end

  test "a failed message is retried and never committed past, until it is skipped", context do
    topic = seeded_topic!(context, 1, 100)
    {test, report} = {self(), report(:handled)}

    start!(options(context, topic),
      message: &if(&1.metadata.offset == 40, do: raise("no"), else: report.(&1)),
      failed: fn [message] ->
        send(test, {:failed, message.metadata.failures, self()})
        receive do: ({:then, action} -> [Message.configure_ack(message, on_failure: action)])
      end
    )

    for failures <- 0..1 do
      assert_receive {:failed, ^failures, processor}
      send(processor, {:then, :retry})
    end

    handled = collect(:handled, 99)
    assert_receive {:failed, 2, processor}
    eventually(fn -> assert commits(context) == %{{topic, 0} => 40} end)

    send(processor, {:then, :skip})
    await_commits(context, topic)
    assert Enum.map(handled ++ collected(:handled), & &1.offset) == Enum.to_list(0..99) -- [40]
    refute_received {:failed, _, _}
  end

  test "on_failure: :skip acks a batch that fails", context do
    topic = seeded_topic!(context, 2, 500)
    report = report(:handled)
    fail = &Enum.map(report.(&1), fn message -> Message.failed(message, :no) end)
    start!(options(context, topic, on_failure: :skip), batchers: @batchers, batch: fail)

    await_commits(context, topic)
    assert_committed(context, collected(:handled))
  end

  test "a message that a batch drops is reported and comes again, and a revoke ends", context do
    topic = seeded_topic!(context, 2, 4000)
    {report, dropping} = {report(:handled), :atomics.new(1, [])}
    drop? = &(&1.metadata.offset == 100 and :atomics.get(dropping, 1) == 0)
    batch = &Enum.reject(report.(&1), drop?)
    holes = %{{topic, 0} => 100, {topic, 1} => 100}
    options = options(context, topic, stuck_after: 500, drain: 300)

    log =
      capture_log(fn ->
        start!(options, batchers: @batchers, batch: batch)

        for partition <- [0, 1, 0, 1],
            do: assert_receive({:handled, %{offset: 100, partition: ^partition}})
      end)

    assert log =~ ~r/#{topic}.* offset 100 has gone unacked/
    assert commits(context) == holes

    start!([notify: self()] ++ options, batchers: @batchers, batch: batch)
    assert_receive {_producer, {:assigned, [_]}}
    assert commits(context) == holes

    :atomics.put(dropping, 1, 1)
    await_commits(context, topic)
  end

  test "a partition whose acks keep going missing stops at the unacked limit", context do
    topic = seeded_topic!(context, 1, 50_000)
    batch = &Enum.reject(&1, fn message -> rem(message.metadata.offset, 10) == 9 end)
    name = start!(options(context, topic), batchers: @batchers, batch: batch)
    [producer] = Broadway.producer_names(name)

    # Once only the dropped ones are unacked, nothing can resume it.
    stats =
      eventually(fn ->
        assert %{paused?: true, committed: 9} = stats = Poller.stats(producer)[{topic, 0}]
        assert stats.unacked == div(stats.position, 10)
        stats
      end)

    assert stats.unacked in 501..1000
    assert commits(context) == %{{topic, 0} => 9}
  end

  test "a stop under load commits all that was processed, and leaves the group", context do
    topic = seeded_topic!(context, 4, 40_000)
    report = report(:handled)

    name =
      start!(options(context, topic, commit_interval: 60_000),
        producer: [concurrency: 2],
        batchers: [default: [batch_size: 70, batch_timeout: 1000]],
        batch: &tap(report.(&1), fn _ -> Process.sleep(20) end)
      )

    eventually(fn -> assert [%{assignment: [_, _]}, %{assignment: [_, _]}] = members(context) end)
    first = collect(:handled, 1000)
    assert Broadway.stop(name) == :ok

    handled = first ++ collected(:handled)
    assert length(handled) < 40_000
    assert_committed(context, handled)
    assert members(context) == []
  end

  test "a batch larger than the usual unacked limits fills", context do
    topic = seeded_topic!(context, 1, 6000, value_size: 1000)
    test = self()

    start!(options(context, topic, group_id: nil),
      batchers: [default: [batch_size: 3000, batch_timeout: 200_000]],
      batch: &tap(&1, fn batch -> send(test, {:batch, length(batch)}) end)
    )

    assert collect(:batch, 2) == [3000, 3000]
  end

  test "partitions are spread evenly over the processors of all producers", context do
    topics = for _ <- 1..3, do: create_topic!(context.cluster, partitions: 2)
    options = options(context, nil, subscriptions: topics)
    processors = [default: [concurrency: 6]]
    start!(options, producer: [concurrency: 2], processors: processors, message: report(:handled))

    eventually(fn -> assert Enum.map(members(context), &length(&1.assignment)) == [3, 3] end)
    for topic <- topics, do: Java.seed(context.cluster, topic, 2)
    assert collect(:handled, 6) |> Enum.uniq_by(& &1.by) |> length() == 6
  end

  test "transformers, rate limiting and ack_immediately/1 work", context do
    topic = seeded_topic!(context, 2, 300)
    started = System.monotonic_time(:millisecond)

    start!(options(context, topic),
      producer: [
        transformer: {__MODULE__, :transform, []},
        rate_limiting: [allowed_messages: 50, interval: 100]
      ],
      message: &Message.ack_immediately/1,
      batchers: @batchers,
      batch: report(:handled)
    )

    handled = collect(:handled, 300)
    assert System.monotonic_time(:millisecond) - started >= 500
    assert_in_order(handled)
    assert handled |> Enum.map(& &1.data) |> Enum.sort() == Enum.to_list(0..299)
    await_commits(context, topic)
  end

  test "test messages pass a pipeline with a registry name and default concurrency", context do
    topic = seeded_topic!(context, 1, 1)
    {test, registry} = {self(), :"#{unique("registry")}"}
    start_supervised!({Registry, keys: :unique, name: registry})

    name =
      start!(options(context, topic, group_id: nil),
        name: {:via, Registry, {registry, :orders}},
        processors: [default: []],
        batchers: @batchers,
        message: &tap(&1, fn message -> send(test, {:message, message}) end)
      )

    assert_receive {:message, %{data: "0"} = message}
    assert message == struct!(Message, Map.from_struct(message))
    assert Map.keys(message) == Map.keys(struct(Message))

    reference = Broadway.test_message(name, :hello)
    assert_receive {:ack, ^reference, [%{data: :hello}], []}
    assert %{{^topic, 0} => %{position: 1}} = Poller.stats(hd(Broadway.producer_names(name)))
  end

  test "the producers of a static member each get an id of their own", context do
    topic = seeded_topic!(context, 2, 100)
    params = ["group.instance.id": "node", "heartbeat.interval.ms": 100]
    start!(options(context, topic, consumer_params: params), producer: [concurrency: 2])

    eventually(fn ->
      assert Enum.sort(for member <- members(context), do: member.instance_id) ==
               ~w(node-0 node-1)
    end)

    await_commits(context, topic)
  end

  test "a killed producer is replaced, and nothing is lost", context do
    topic = seeded_topic!(context, 2, 2000)
    {report, first?} = {report(:handled), first()}
    name = :"#{unique("pipeline")}"

    kill = fn message ->
      if message.metadata.offset == 500 and first?.(),
        do: Process.exit(Process.whereis(process_name(name, "Producer_0")), :kill)

      report.(message)
    end

    start!(options(context, topic), name: name, message: kill)
    await_commits(context, topic)
    assert collected(:handled) |> Enum.uniq_by(& &1.data) |> length() == 2000
  end

  def transform(message, _options), do: Message.update_data(message, &String.to_integer/1)

  defp replace(name) do
    old = Process.whereis(name)
    Process.exit(old, :kill)

    eventually(fn ->
      new = Process.whereis(name)
      new not in [nil, old] and :sys.get_state(new).producers != %{}
    end)
  end
end
