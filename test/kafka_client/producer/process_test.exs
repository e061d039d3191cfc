defmodule KafkaClient.Producer.ProcessTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureLog
  import KafkaClient.Test.Producing

  alias KafkaClient.Producer

  @for_ever %{"linger.ms" => 600_000}

  setup ctx, do: [topic: create_topic!(ctx.cluster)]

  test "callbacks run in the producer's process, in order, with each record's place", ctx do
    producer = start_producer!(ctx.servers)
    test = self()

    for n <- 0..4999 do
      record = %{topic: ctx.topic, value: :binary.copy("v", 200), timestamp: n}
      assert Producer.send(producer, record, on_completion: &send(test, {self(), n, &1})) == :ok
    end

    for n <- 0..4999 do
      assert_receive {^producer, index, result}
      assert {index, result} == {n, {:ok, 0, n, n}}
    end

    assert %{"record-send-total" => 5000.0, "buffer-available-bytes" => 268_435_456.0} =
             elem(Producer.metrics(producer), 1)
  end

  test "a send does not wait for the producer's process", ctx do
    producer = start_producer!(ctx.servers)
    :sys.suspend(producer)
    assert Producer.send(producer, %{topic: ctx.topic, value: "v"}) == :ok
    eventually(fn -> assert [%{value: "v"}] = Java.read(ctx.cluster, ctx.topic) end)
    :sys.resume(producer)
  end

  test "a callback that fails is logged, and harms nothing else", ctx do
    producer = start_producer!(ctx.servers)
    faults = [fn _ -> raise "raised here" end, &throw/1, &exit/1, &spawn_link(fn -> exit(&1) end)]

    log =
      capture_log(fn ->
        for fault <- faults,
            do: Producer.send(producer, %{topic: ctx.topic}, on_completion: fault)

        assert [%{offset: 4}] = write!(producer, [%{topic: ctx.topic}])
      end)

    assert log =~ "raised here" and log =~ "(throw)" and log =~ "(exit)"
    assert [%{offset: 5}] = write!(producer, [%{topic: ctx.topic}])
  end

  test "a callback can send", ctx do
    producer = start_producer!(ctx.servers)
    test = self()

    again = fn _ ->
      Producer.send(producer, %{topic: ctx.topic}, on_completion: &send(test, &1))
    end

    Producer.send(producer, %{topic: ctx.topic}, on_completion: again)
    assert_receive {:ok, 0, 1, _timestamp}
  end

  test "a failure that has no callback is logged", ctx do
    producer = start_producer!(ctx.servers)

    log =
      capture_log(fn ->
        Producer.send(producer, %{topic: "not a name"})
        Producer.stop(producer)
      end)

    assert log =~ ~r/\[error\].* for topic not a name failed: .* an invalid topic/
  end

  test "records linger until their batch is full", ctx do
    proxy = start_proxy!(ctx.cluster)
    producer = start_producer!(Proxy.servers(proxy), Map.put(@for_ever, "batch.size", 1000))
    write!(producer, [%{topic: ctx.topic}])
    for n <- 1..4, do: send_labelled(producer, %{topic: ctx.topic, value: <<0::2240>>}, n)

    for n <- 1..3, do: assert_receive({:result, ^n, {:ok, 0, ^n, _timestamp}})
    assert Proxy.count(proxy, :produce) == 2
    refute_received {:result, 4, _result}
  end

  for way <- [:stop, :shutdown] do
    test "#{way} writes what was accepted and runs its callbacks", ctx do
      spec = {Producer, servers: ctx.servers, producer_params: @for_ever}
      producer = start_supervised!(spec, restart: :temporary)
      for n <- 0..99, do: send_labelled(producer, %{topic: ctx.topic}, n)

      case to_string(unquote(way)) do
        "stop" -> assert Producer.stop(producer) == :ok
        "shutdown" -> stop_supervised!(Producer)
      end

      for n <- 0..99, do: assert_received({:result, ^n, {:ok, 0, ^n, _timestamp}})
      assert Producer.stop(producer) == {:error, :not_found}
      assert {:noproc, _call} = catch_exit(Producer.send(producer, %{topic: ctx.topic}))
    end
  end

  test "a send that races with stop is either refused or written", ctx do
    producer = start_producer!(ctx.servers)
    results = :counters.new(1, [])
    count = fn {:ok, _, _, _} -> :counters.add(results, 1, 1) end
    senders = for _ <- 1..4, do: Task.async(fn -> flood(producer, ctx.topic, count, 0) end)

    eventually(fn -> assert :counters.get(results, 1) > 0 end)
    Producer.stop(producer)
    accepted = senders |> Task.await_many(60_000) |> Enum.sum()
    assert :counters.get(results, 1) == accepted
    assert Java.Admin.end_offsets(ctx.cluster, ctx.topic) == %{{ctx.topic, 0} => accepted}
  end

  test "with the brokers down, stop ends at the delivery timeout and fails the records", ctx do
    params = %{"delivery.timeout.ms" => 300, "request.timeout.ms" => 200}
    producer = start_producer!(["127.0.0.1:#{Ports.reserve()}"], params)
    assert send_labelled(producer, %{topic: ctx.topic}, :only) == :ok
    assert capture_log(fn -> Producer.stop(producer) end) =~ "no broker answered"
    assert_received {:result, :only, {:error, :timeout}}
  end

  test "stop exits if the producer is killed before its records have their results", ctx do
    producer = start_producer!(["127.0.0.1:#{Ports.reserve()}"])
    record = %{topic: ctx.topic}
    assert Producer.send(producer, record) == :ok
    stopping = Task.async(fn -> catch_exit(Producer.stop(producer)) end)
    eventually(fn -> assert {:noproc, _call} = catch_exit(Producer.send(producer, record)) end)
    Process.exit(producer, :kill)
    assert {:killed, _call} = Task.await(stopping)
  end

  test "senders follow a name to the producer that has it now", ctx do
    for offset <- 0..1 do
      start_supervised!({Producer, servers: ctx.servers, name: {:global, ctx.topic}})
      assert [%{offset: ^offset}] = write!({:global, ctx.topic}, [%{topic: ctx.topic}])
      stop_supervised!(Producer)
    end

    assert {:noproc, _call} = catch_exit(Producer.sync_send({:global, ctx.topic}, []))
  end

  test "sync_send sends at once, without lingering, and keeps the caller's keys", ctx do
    producer = start_producer!(ctx.servers, @for_ever)
    records = Stream.map(0..9999, &%{topic: ctx.topic, value: "#{&1}", id: &1})
    results = Producer.sync_send(producer, records, :infinity)

    eventually(fn ->
      assert Java.Admin.end_offsets(ctx.cluster, ctx.topic) == %{{ctx.topic, 0} => 10_000}
    end)

    assert Enum.count(results, &match?({:ok, %{id: id, offset: id}}, &1)) == 10_000
    assert Enum.to_list(Producer.sync_send(producer, [])) == []
  end

  test "sync_send emits what it has, exits with :timeout, and leaves no message behind", ctx do
    producer = start_producer!(ctx.servers)
    write!(producer, [%{topic: ctx.topic}])

    results =
      Producer.sync_send(producer, [%{topic: ctx.topic, partition: 1}, %{topic: ctx.topic}], 0)

    write!(producer, [%{topic: ctx.topic}])

    assert catch_exit(Enum.each(results, &Process.put(:emitted, &1))) == :timeout
    assert {:ok, %{offset: 1}} = Process.get(:emitted)

    Java.Admin.add_partitions(ctx.cluster, ctx.topic, 2)
    assert [%{offset: 1}] = write!(producer, [%{topic: ctx.topic, partition: 1}])
    refute_received _anything
  end

  test "sync_send exits with the reason of a producer that dies", ctx do
    producer = start_producer!(ctx.servers)
    records = [%{topic: ctx.topic}, %{topic: ctx.topic, partition: 1}]
    results = Producer.sync_send(producer, records, :infinity)
    assert catch_exit(Enum.each(results, fn _ -> Process.exit(producer, :kill) end)) == :killed
  end

  test "a missing topic or partition times out, and the log says why", ctx do
    params = %{"delivery.timeout.ms" => 3000, "request.timeout.ms" => 2500}
    producer = start_producer!(ctx.servers, params)
    write!(producer, [%{topic: ctx.topic}])
    records = [%{topic: unique("missing")}, %{topic: ctx.topic, partition: 2_000_000_000}]

    log =
      capture_log(fn ->
        results = Producer.sync_send(producer, records, 60_000)

        assert Producer.partitions_for(producer, unique("missing")) ==
                 {:error, "This server does not host this topic-partition."}

        assert Enum.to_list(results) == for(record <- records, do: {:error, record, :timeout})
      end)

    assert log =~ "the topic does not exist" and log =~ "the topic has no such partition"
  end

  test "a topic that is created late gets the records that waited for it", ctx do
    {producer, topic} = {start_producer!(ctx.servers), unique("late")}
    send_labelled(producer, %{topic: topic, partition: 2}, :early)
    Java.Admin.create_topic(ctx.cluster, topic, partitions: 3)
    assert_receive {:result, :early, {:ok, 2, 0, _timestamp}}
    assert Producer.partitions_for(producer, topic) == {:ok, [0, 1, 2]}
  end

  test "added partitions are used within the metadata interval", ctx do
    topic = create_topic!(ctx.cluster, partitions: 2)
    producer = start_producer!(ctx.servers, %{"metadata.max.age.ms" => 200})
    records = for n <- 1..50, do: %{topic: topic, key: "#{n}"}
    used = fn -> producer |> write!(records) |> MapSet.new(& &1.partition) end

    assert used.() == MapSet.new(0..1)
    Java.Admin.add_partitions(ctx.cluster, topic, 4)
    eventually(fn -> assert used.() == MapSet.new(0..3) end)
  end

  defp flood(producer, topic, callback, accepted) do
    case try_send(producer, topic, callback) do
      :ok -> flood(producer, topic, callback, accepted + 1)
      {:error, :buffer_size_exceeded} -> flood(producer, topic, callback, accepted)
      :stopped -> accepted
    end
  end

  defp try_send(producer, topic, callback) do
    if :rand.uniform(100) == 1, do: Process.sleep(1)
    Producer.send(producer, %{topic: topic}, on_completion: callback)
  catch
    :exit, {:noproc, _call} -> :stopped
  end
end
