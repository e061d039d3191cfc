defmodule KafkaClient.Consumer.StreamTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Error

  setup_all do
    [backlog: seeded_topic!(Cluster.shared(), 6000, partitions: 2)]
  end

  test "yields the assignment, each record and :caught_up, every time it is run", context do
    topic = context.backlog
    expected = Java.read(context.cluster, topic)

    for {delivery, tag} <- [records: :record, batches: :records],
        stream = stream(context, delivery: delivery),
        _run <- 1..2 do
      [assigned | rest] = stream |> Stream.each(&ack/1) |> Enum.take_while(&(&1 != :caught_up))

      assert assigned == {:assigned, [{topic, 0}, {topic, 1}]}
      assert rest |> Enum.flat_map(fn {^tag, it} -> List.wrap(it) end) |> as_read() == expected
    end
  end

  test "goes on after :caught_up", %{cluster: cluster} = context do
    topic = create_topic!(cluster)

    assert [{:assigned, _}, :caught_up, {:record, %{value: "later"}}] =
             context
             |> stream(subscriptions: [topic])
             |> Stream.each(&if(&1 == :caught_up, do: Java.produce(cluster, topic, ["later"])))
             |> Enum.take(3)
  end

  test "has a poller only while it runs, and leaves the mailbox as it was", context do
    Process.flag(:trap_exit, true)
    send(self(), :mine)
    stream = stream(context, name: context.test)
    refute Process.whereis(context.test)

    running = Stream.each(stream, fn _ -> assert Process.whereis(context.test) end)
    assert [_, _, _] = Enum.take(running, 3)
    refute Process.whereis(context.test)

    assert_raise RuntimeError, fn ->
      Enum.each(stream, &if(elem(&1, 0) == :record, do: raise("no")))
    end

    refute Process.whereis(context.test)

    assert_received :mine
    refute_receive _
  end

  test "the poller ends with a caller that is killed", context do
    test = self()
    stream = stream(context, name: context.test)
    caller = spawn(fn -> Enum.each(stream, &send(test, &1)) end)
    assert_receive {:assigned, _}

    monitor = Process.monitor(context.test)
    Process.exit(caller, :kill)
    assert_receive {:DOWN, ^monitor, :process, _, _}
  end

  test "the caller exits with the poller's reason", context do
    failing = stream(context, consumer_params: %{"auto.offset.reset" => "none"})
    assert %Error{reason: :no_offset} = catch_exit(Stream.run(failing))

    kill = &with({:assigned, _} <- &1, do: Process.exit(Process.whereis(context.test), :kill))
    assert catch_exit(context |> stream(name: context.test) |> Enum.each(kill)) == :killed
    refute_receive _
  end

  test "a partition that is not acked stalls alone", context do
    records =
      context
      |> stream(max_unacked_records: 10)
      |> Stream.flat_map(&for({:record, record} <- [&1], do: record))
      |> Stream.each(&if(&1.partition == 1, do: Poller.ack(&1)))
      |> Enum.take(3010)

    assert offsets(records, 0) == Enum.to_list(0..9)
    assert offsets(records, 1) == Enum.to_list(0..2999)
  end

  test "the record after a seek is from the new position", %{backlog: topic} = context do
    read =
      context
      |> stream(subscriptions: [{topic, 0}], name: context.test)
      |> Stream.flat_map(&for({:record, record} <- [&1], do: record.offset))
      |> Stream.each(&if(&1 == 1, do: Poller.seek(context.test, {topic, 0}, 2000)))
      |> Enum.take(4)

    assert read == [0, 1, 2000, 2001]
  end

  defp stream(context, options) do
    defaults = [servers: context.servers, subscriptions: [context.backlog]]
    KafkaClient.Consumer.Stream.new(Keyword.merge(defaults, options))
  end

  defp ack({tag, records}) when tag in [:record, :records], do: Poller.ack(records)
  defp ack(_other), do: :ok
end
