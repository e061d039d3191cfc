defmodule KafkaClient.Producer.BufferTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureLog
  import KafkaClient.Test.Producing

  alias KafkaClient.Producer

  @limit 1_048_576
  @full {:error, :buffer_size_exceeded}

  setup ctx do
    proxy = start_proxy!(ctx.cluster)
    topic = create_topic!(ctx.cluster)
    params = %{"internal.buffer_size" => @limit, "max.block.ms" => ctx[:max_block]}
    producer = start_producer!(Proxy.servers(proxy), params)
    write!(producer, [%{topic: topic}])
    Proxy.stall(proxy)

    [
      proxy: proxy,
      producer: producer,
      topic: topic,
      large: %{topic: topic, value: <<0::8_000_000>>}
    ]
  end

  test "a send with a callback is refused at once, and its callback never runs", ctx do
    assert send_labelled(ctx.producer, ctx.large, 1) == :ok
    assert send_labelled(ctx.producer, ctx.large, 2) == @full
    Proxy.heal(ctx.proxy)
    assert_receive {:result, 1, {:ok, 0, 1, _timestamp}}

    assert send_labelled(ctx.producer, ctx.large, 3) == :ok
    assert_receive {:result, label, {:ok, 0, 2, _timestamp}}
    assert label == 3
  end

  test "sync_send gives an error for each record that does not fit", %{large: large} = ctx do
    results = Producer.sync_send(ctx.producer, [large, large, %{topic: ctx.topic}], 60_000)
    Proxy.heal(ctx.proxy)

    assert [{:ok, %{offset: 1}}, {:error, ^large, :buffer_size_exceeded}, {:ok, %{offset: 2}}] =
             Enum.to_list(results)
  end

  @tag max_block: 200
  test "a send without a callback is refused only after max.block.ms", ctx do
    assert Producer.send(ctx.producer, ctx.large) == :ok
    assert {waited, @full} = :timer.tc(fn -> Producer.send(ctx.producer, ctx.large) end)
    assert waited >= 200_000
    Proxy.heal(ctx.proxy)
  end

  test "senders without callbacks wait for room, and none of their records is lost", ctx do
    sent = :counters.new(1, [])

    senders =
      for sender <- 1..20 do
        Task.async(fn ->
          for n <- 1..200 do
            value = <<sender, n, 0::8000>>
            assert Producer.send(ctx.producer, %{topic: ctx.topic, value: value}) == :ok
            :counters.add(sent, 1, 1)
          end
        end)
      end

    eventually(fn -> assert metric(ctx.producer, "buffer-available-bytes") < 1100 end)
    assert :counters.get(sent, 1) < @limit / 1000
    Proxy.heal(ctx.proxy)
    Task.await_many(senders, 60_000)
    Producer.stop(ctx.producer)

    log =
      for %{value: <<sender, n, _::binary>>} <- Java.read(ctx.cluster, ctx.topic), do: {sender, n}

    assert Enum.group_by(log, &elem(&1, 0), &elem(&1, 1)) ==
             Map.new(1..20, &{&1, Enum.to_list(1..200)})
  end

  test "what a callback holds counts against the limit", ctx do
    for held <- [Enum.to_list(1..10_000), :rand.bytes(160_000)] do
      callback = fn _result -> held end
      send = fn -> Producer.send(ctx.producer, %{topic: ctx.topic}, on_completion: callback) end
      assert send |> Stream.repeatedly() |> Enum.take_while(&(&1 == :ok)) |> length() == 6

      Proxy.heal(ctx.proxy)
      eventually(fn -> assert metric(ctx.producer, "buffer-available-bytes") == @limit end)
      Proxy.stall(ctx.proxy)
    end

    Proxy.heal(ctx.proxy)
  end

  test "a callback that sends into a full buffer is refused, and does not block the rest", ctx do
    test = self()

    flood = fn _result ->
      send(test, for(_ <- 1..2, do: Producer.send(ctx.producer, ctx.large)))
    end

    Producer.send(ctx.producer, %{topic: ctx.topic}, on_completion: flood)
    Proxy.heal(ctx.proxy)
    assert_receive [:ok, @full]
  end

  test "a sender that waits is let go by stop, and the crash report shows no record", ctx do
    secret = %{topic: ctx.topic, value: String.duplicate("private ", 100_000)}
    assert Producer.send(ctx.producer, secret) == :ok
    waiter = Task.async(fn -> catch_exit(Producer.send(ctx.producer, secret)) end)
    eventually(fn -> assert :queue.len(:sys.get_state(ctx.producer).waiting) == 1 end)

    log =
      capture_log(fn ->
        stopping = Task.async(fn -> GenServer.stop(ctx.producer, :crash) end)
        assert {:noproc, _call} = Task.await(waiter, 60_000)
        Proxy.heal(ctx.proxy)
        Task.await(stopping, 60_000)
      end)

    assert log =~ ":crash"
    refute log =~ "private"
    assert length(Java.read(ctx.cluster, ctx.topic)) == 2
  end
end
