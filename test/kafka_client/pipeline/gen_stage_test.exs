defmodule KafkaClient.Pipeline.GenStageTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Pipeline

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.GenStageProducer

  @compile {:no_warn_undefined, [GenStage, ConsumerSupervisor]}
  @moduletag :gen_stage

  defmodule Stage do
    def init({type, subscription, handle}), do: {type, handle, subscribe_to: [subscription]}
    def handle_events(records, _from, handle), do: {:noreply, handle.(records), handle}
  end

  defmodule Jobs do
    def init({subscription, handle}) do
      job = %{id: :job, start: {__MODULE__, :start_job, [handle]}, restart: :temporary}
      {:ok, [job], strategy: :one_for_one, subscribe_to: [subscription]}
    end

    def start_job(handle, record), do: Task.start_link(fn -> handle.([record]) end)
  end

  test "a killed consumer's records arrive again, and the commit reaches the end", context do
    topic = seeded_topic!(context, 3, 3000)
    producer = start_producer(options(context, topic))
    test = self()

    doomed =
      start_stage(:consumer, {producer, max_demand: 500}, fn records ->
        send(test, {:holding, records})
        Process.sleep(:infinity)
      end)

    assert_receive {:holding, _records}
    Process.exit(doomed, :kill)
    eventually(fn -> assert :sys.get_state(producer).consumers == %{} end)
    assert GenStage.estimate_buffered_count(producer) == 0

    start_stage(:consumer, {producer, max_demand: 100}, acking())
    assert_in_order(collect(:handled, 3000))
    await_commits(context, topic)
    assert collected(:handled) == []
  end

  test "a survivor takes over from a consumer that dies with demand left", context do
    topic = seeded_topic!(context, 1, 10)
    producer = start_producer(options(context, topic))
    test = self()

    doomed =
      start_stage(:consumer, {producer, max_demand: 500}, fn _records ->
        send(test, :holding)
        Process.sleep(:infinity)
      end)

    assert_receive :holding
    eventually(fn -> assert %{{^topic, 0} => %{unacked: 10}} = Poller.stats(producer) end)
    start_stage(:consumer, {producer, max_demand: 4}, acking())
    eventually(fn -> assert map_size(:sys.get_state(producer).consumers) == 2 end)
    Process.exit(doomed, :kill)
    held = collect(:handled, 10)

    Java.seed(context.cluster, topic, 990, first: 10)
    first = collect(:handled, 1)
    assert GenStage.estimate_buffered_count(producer) == 0
    assert_in_order(held ++ first ++ collect(:handled, 989))
    await_commits(context, topic)
  end

  test "a ConsumerSupervisor acks in any order", context do
    topic = seeded_topic!(context, 2, 2000)
    producer = start_producer(options(context, topic))
    {:ok, _jobs} = ConsumerSupervisor.start_link(Jobs, {{producer, max_demand: 50}, acking()})

    assert values(collect(:handled, 2000)) == Enum.to_list(0..1999)
    await_commits(context, topic)
  end

  test "a PartitionDispatcher keeps each partition with one consumer", context do
    topic = seeded_topic!(context, 4, 4000)
    dispatcher = {GenStage.PartitionDispatcher, partitions: 2, hash: &{&1, rem(&1.partition, 2)}}

    producer =
      start_producer(options(context, topic, dispatcher: dispatcher, demand: :accumulate))

    consumers = for n <- 0..1, do: start_stage(:consumer, {producer, partition: n}, acking())

    eventually(fn -> assert map_size(Poller.stats(producer)) == 4 end)
    assert Enum.all?(Poller.stats(producer), fn {_, stats} -> stats.unacked == 0 end)
    GenStage.demand(producer, :forward)

    records = collect(:handled, 4000)
    assert_in_order(records)
    assert Enum.all?(records, &(&1.by == Enum.at(consumers, rem(&1.partition, 2))))
    await_commits(context, topic)
  end

  test "a PartitionDispatcher's consumer may be replaced before the producer hears of it",
       context do
    topic = seeded_topic!(context, 1, 100)
    dispatcher = {GenStage.PartitionDispatcher, partitions: 1}
    producer = start_producer(options(context, topic, dispatcher: dispatcher))

    :sys.suspend(producer)
    doomed = start_stage(:consumer, {producer, partition: 0}, acking())
    monitor = Process.monitor(doomed)
    Process.exit(doomed, :kill)
    assert_receive {:DOWN, ^monitor, :process, _pid, :killed}
    start_stage(:consumer, {producer, partition: 0}, acking())
    :sys.resume(producer)

    await_commits(context, topic)
    assert Enum.dedup(values(collected(:handled))) == Enum.to_list(0..99)
    assert Process.alive?(producer)
  end

  test "a filter that acks what it drops lets the commit reach the end", context do
    topic = seeded_topic!(context, 1, 5000)
    producer = start_producer(options(context, topic))

    filter =
      start_stage(:producer_consumer, producer, fn records ->
        {kept, dropped} = Enum.split_with(records, &(rem(&1.offset, 100) == 0))
        Poller.ack(dropped)
        kept
      end)

    start_stage(:consumer, filter, acking())
    assert values(collect(:handled, 50)) == Enum.to_list(0..4999//100)
    await_commits(context, topic)
  end

  test "the next stream goes on where a halted one stopped acking", context do
    topic = seeded_topic!(context, 1, 2000)
    producer = start_producer(options(context, topic, group_id: nil, notify: self()))
    stream = [{producer, max_demand: 300}] |> GenStage.stream() |> Stream.each(&Poller.ack/1)

    assert values(Enum.take(stream, 50)) == Enum.to_list(0..49)
    assert values(Enum.take(stream, 1950)) == Enum.to_list(50..1999)
    assert_receive {^producer, {:assigned, [{^topic, 0}]}}
    assert_receive {^producer, :caught_up}
  end

  test "drain/2 under load commits just what was handled, and a stop leaves", context do
    topic = seeded_topic!(context, 3, 6000)
    name = :"#{unique("producer")}"
    start_producer(options(context, topic, name: name, commit_interval: 60_000))
    start_stage(:consumer, {name, max_demand: 20}, slowly(acking()))
    first = collect(:handled, 100)

    assert GenStageProducer.drain(name, 30_000) == :ok
    assert_committed(context, first ++ collected(:handled))
    assert [_member] = members(context)

    stop_supervised!(GenStageProducer)
    assert members(context) == []
  end

  test "a stop waits for the acks of consumers that are still working", context do
    topic = seeded_topic!(context, 3, 6000)
    producer = start_producer(options(context, topic, commit_interval: 60_000, drain: 30_000))
    start_stage(:consumer, {producer, max_demand: 20, cancel: :temporary}, slowly(acking()))
    first = collect(:handled, 100)

    stop_supervised!(GenStageProducer)
    assert_committed(context, first ++ collected(:handled))
  end

  test "with no demand it stays inside its budget and in its group", context do
    topic = seeded_topic!(context, 4, 40_000, value_size: 1000)
    proxy = start_proxy!(context.cluster)
    Proxy.observe(proxy, :response, :fetch)
    params = %{"session.timeout.ms" => 3000, "heartbeat.interval.ms" => 100}
    own = [servers: Proxy.servers(proxy), max_buffered_bytes: 4_000_000, consumer_params: params]
    producer = start_producer(options(context, topic, [notify: self()] ++ own))

    assert_receive {^producer, {:assigned, [_, _, _, _]}}
    [member] = members(context)
    eventually(fn -> Proxy.count(proxy, :heartbeat) > 35 end)

    assert members(context) == [member]
    refute_received {^producer, _notification}
    assert Enum.sum(for frame <- collected(:frame), do: byte_size(frame.bytes)) in 1..6_000_000
    assert {:memory, bytes} = Process.info(producer, :memory)
    # The stage reserves an empty heap, which is not data.
    {:min_heap_size, reserved} = Process.info(producer, :min_heap_size)
    assert bytes - reserved * :erlang.system_info(:wordsize) < 200_000

    records = [producer] |> GenStage.stream() |> Stream.each(&Poller.ack/1) |> Enum.take(40_000)
    assert_in_order(records)
  end

  defp start_producer(options), do: start_supervised!({GenStageProducer, options})

  defp start_stage(type, subscription, handle) do
    start = {GenStage, :start_link, [Stage, {type, subscription, handle}]}
    start_supervised!(%{id: make_ref(), start: start, restart: :temporary})
  end

  defp acking do
    test = self()

    fn records ->
      for record <- records, do: send(test, {:handled, Map.put(record, :by, self())})
      Poller.ack(records)
      []
    end
  end

  defp slowly(handle) do
    fn records ->
      Process.sleep(50)
      handle.(records)
    end
  end

  defp values(records), do: records |> Enum.map(&String.to_integer(&1.value)) |> Enum.sort()
end
