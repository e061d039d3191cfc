defmodule KafkaClient.Endurance.SchedulersTest do
  use KafkaClient.Test.Case, async: false
  use KafkaClient.Test.Endurance

  alias KafkaClient.{Admin, Consumer, Producer}
  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.LongTurns

  @moduletag :slow

  # Every round is judged, and they go on until this many have had no report at all.
  @silent_rounds 5
  @most_rounds 30

  @large 11_000_000

  # A broker of its own, because it is kept off the scheduler's core for good.
  setup_all do: [cluster: start_cluster!()]

  # A send turns dirty past 128 KiB or, in a used buffer, 1 MiB. A take does so just past that.
  for {size, count} <- [
        {100, 200_000},
        {1900, 25_000},
        {8000, 6000},
        {120_000, 400},
        {1_040_000, 60},
        {10_000_000, 10}
      ] do
    test "the system monitor sees no turn over 1 ms, with values of #{size} bytes", context do
      %{servers: servers} = context
      {size, count} = unquote({size, count})

      loads = isolated(context, fn -> rounds(fn -> round_trip(servers, size, count) end, []) end)
      for {name, watches} <- loads, do: report("#{size} B values, #{name}", watches)

      for {name, watches} <- loads do
        {long, none} = {judged(watches, :long), judged(watches, :none)}
        # A host that pages memory in pauses the machine, and no count shows that.
        assert length(long) <= 1, "#{name}: #{inspect(long, pretty: true)}"
        assert length(none) >= @silent_rounds, "#{name}: few silent rounds; is the core free?"
      end
    end
  end

  test "a call that does keep the scheduler is seen, and not excused", context do
    # It takes some milliseconds, and never yields.
    hog = fn -> :erlang.make_tuple(3_000_000, 0) end
    watches = isolated(context, fn -> for _ <- 1..5, do: LongTurns.watch(hog) end)
    assert length(judged(watches, :long)) > 1 and judged(watches, :none) == []
  end

  defp rounds(round, results) do
    results = round.() ++ results
    loads = Enum.group_by(results, &elem(&1, 0), &elem(&1, 1))
    done? = &(length(&1) == @most_rounds or length(judged(&1, :none)) >= @silent_rounds)
    if Enum.all?(Map.values(loads), done?), do: loads, else: rounds(round, results)
  end

  defp judged(watches, verdict), do: Enum.filter(watches, &(LongTurns.verdict(&1) == verdict))

  defp isolated(%{cluster: cluster, servers: servers}, work) do
    broker = Cluster.os_pid(cluster)

    with_new_vm(__MODULE__, LongTurns.flags(), fn run ->
      run.(fn ->
        # This loads the code and starts the engine's threads.
        round_trip(servers, 1000, 20_000)
        LongTurns.isolate([broker])
        work.()
      end)
    end)
  end

  defp report(load, watches) do
    total = fn measure -> watches |> Enum.map(measure) |> Enum.sum() end
    verdicts = inspect(Enum.frequencies_by(watches, &LongTurns.verdict/1))

    figure(
      "#{load}: #{total.(&length(&1.turns))} long turns, #{total.(& &1.idle_turns)} in the idle " <>
        "loop, set aside for #{round(total.(& &1.set_aside))} ms; rounds: #{verdicts}"
    )
  end

  defp round_trip(servers, size, count) do
    {:ok, admin} = Admin.start_link(servers: servers)
    topic = "topic-#{System.os_time()}"
    options = [partitions: 4, configs: %{"max.message.bytes" => @large}]
    :ok = Admin.create_topics(admin, [{topic, options}])
    record = %{topic: topic, value: :binary.copy("x", size)}
    producing = LongTurns.watch(fn -> produce(servers, record, count) end)
    consuming = LongTurns.watch(fn -> consume(servers, topic, count) end)
    polling = LongTurns.watch(fn -> poll(servers, topic, count) end)
    streaming = LongTurns.watch(fn -> stream(servers, topic, count) end)
    :ok = Admin.delete_topics(admin, [topic])
    Admin.stop(admin)
    [producing: producing, consuming: consuming, polling: polling, streaming: streaming]
  end

  defp produce(servers, record, count) do
    params = %{"max.request.size" => @large}
    {:ok, producer} = Producer.start_link(servers: servers, producer_params: params)
    sum = :counters.new(1, [])

    Enum.each(1..count, fn n ->
      written = fn {:ok, _partition, _offset, _time} -> :counters.add(sum, 1, n) end
      :ok = Producer.send(producer, record, on_completion: written)
    end)

    Producer.stop(producer)
    assert :counters.get(sum, 1) == Enum.sum(1..count)
  end

  defp consume(servers, topic, count) do
    {caller, read} = {self(), :counters.new(1, [])}

    handler = fn
      {:records, records} -> :counters.add(read, 1, length(records))
      notification -> send(caller, notification)
    end

    {:ok, consumer} =
      Consumer.start_link(servers: servers, subscriptions: [topic], handler: handler)

    assert_receive :caught_up, 120_000
    Consumer.stop(consumer)
    assert :counters.get(read, 1) == count
  end

  defp stream(servers, topic, count) do
    notifications = Consumer.Stream.new(servers: servers, subscriptions: [topic])
    notifications = Stream.take_while(notifications, &(&1 != :caught_up))
    acked? = &(with({:record, record} <- &1, do: Poller.ack(record)) == :ok)
    assert Enum.count(notifications, acked?) == count
  end

  defp poll(servers, topic, count) do
    options = [servers: servers, subscriptions: [topic], group_id: topic, processor: self()]
    {:ok, poller} = Poller.start_link(options)

    Enum.each(1..count, fn _ ->
      assert_receive {^poller, {:record, record}}, 120_000
      Poller.ack(record)
    end)

    Poller.stop(poller)
  end
end
