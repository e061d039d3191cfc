defmodule KafkaClient.Pipeline.CallbacksTest do
  # The test process plays the stage, so these need neither GenStage nor Broadway.

  # A telemetry handler changes how every consumer in the VM delivers.
  use KafkaClient.Test.Case, async: false

  import ExUnit.CaptureLog
  import KafkaClient.Test.Pipeline

  alias KafkaClient.{BroadwayProducer, GenStageProducer}
  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Pipeline.{Dispatcher, Succession}

  @compile {:no_warn_undefined, :telemetry}

  describe "a GenStage producer" do
    test "emits exactly what is asked for, from the partitions in turn", context do
      topic = seeded_topic!(context, 3, 300)
      stage = gen_stage(options(context, topic, group_id: nil))
      {[], stage} = run(stage, fn _, {_, state} -> map_size(state.source.feeds.feeds) == 3 end)

      {asks, stage} = Enum.map_reduce(1..6, stage, fn _, stage -> ask(stage, 7) end)
      assert Enum.map(asks, &length/1) == [7, 7, 7, 7, 7, 7]

      assert Enum.frequencies_by(Enum.concat(asks), & &1.partition) == %{
               0 => 14,
               1 => 14,
               2 => 14
             }

      {rest, _stage} = take(stage, 258)
      assert_in_order(Enum.concat(asks) ++ rest)
    end

    for {acks, each} <- ["at once": &Poller.ack/1, never: &Function.identity/1] do
      test "meets all the demand of a lone consumer that acks #{acks}", context do
        stage = gen_stage(options(context, seeded_topic!(context, 4, 3600), group_id: nil))
        {records, _stage} = take(stage, 3500, unquote(each))
        assert length(records) == 3500
        assert_in_order(records)
      end
    end

    test "emits what a lost consumer held first, past the unacked limit", context do
      topic = seeded_topic!(context, 1, 30)
      stage = gen_stage(options(context, topic, max_unacked_records: 10))
      {records, stage} = take(stage, 10)
      {acked, lost} = Enum.split_with(records, &(&1.offset in [0, 4]))
      Poller.ack(acked)

      stage = stage |> subscribe() |> cancel()
      {survivor, lost} = List.pop_at(lost, -1)
      Poller.ack(survivor)
      {again, stage} = take(stage, 7)
      assert offsets(again) == offsets(lost)

      Poller.ack(again)
      {rest, stage} = take(stage, 20, &Poller.ack/1)
      assert offsets(rest) == Enum.to_list(10..29)
      terminate(stage)
      assert {commits(context), members(context)} == {%{{topic, 0} => 30}, []}
    end

    test "emits nothing for the demand of a consumer that has left", context do
      topic = seeded_topic!(context, 1, 10)
      settings = GenStageProducer.settings!(options(context, topic))
      {:producer, state, options} = GenStageProducer.init(settings)
      {dispatcher, options} = options[:dispatcher]
      [{_, staying}, _] = consumers = for _ <- 1..2, do: {self(), make_ref()}

      {:ok, demands} = dispatcher.init(options)

      {stage, demands} =
        for {from, demand} <- Enum.zip(consumers, [4, 500]),
            reduce: {{GenStageProducer, state}, demands} do
          {stage, demands} ->
            {:ok, 0, demands} = dispatcher.subscribe([], from, demands)
            {:ok, demand, demands} = dispatcher.ask(demand, from, demands)
            {[], stage} = stage |> subscribe() |> ask(demand)
            {stage, demands}
        end

      stage = cancel(stage)
      {:ok, 0, demands} = dispatcher.cancel(List.last(consumers), demands)
      {records, _stage} = run(stage, fn records, _ -> length(records) >= 4 end)
      assert offsets(records) == [0, 1, 2, 3]
      assert {:ok, [], _demands} = dispatcher.dispatch(records, 4, demands)
      assert_received {:"$gen_consumer", {_, ^staying}, ^records}
    end

    test "reports an ack that stays missing, and emits its record again", context do
      topic = seeded_topic!(context, 1, 10)
      {records, stage} = take(gen_stage(options(context, topic, stuck_after: 200)), 10)
      Poller.ack(List.delete_at(records, 3))

      {{[again], stage}, log} = with_log(fn -> take(stage, 1) end)
      assert again.offset == 3
      assert log =~ ~r/#{topic}.* offset 3 has gone unacked/
      assert commits(context) == %{{topic, 0} => 3}

      Poller.ack(again)
      terminate(stage)
      assert commits(context) == %{{topic, 0} => 10}
    end

    test "repeats nothing that waits for its turn with a slow consumer", context do
      topic = seeded_topic!(context, 2, 60)
      {records, stage} = take(gen_stage(options(context, topic, stuck_after: 200)), 60)
      {[], stage} = ask(stage, 30)

      # The second partition's records all wait behind the first's.
      Enum.reduce(records, stage, fn record, stage ->
        assert {[], stage} = run_for(stage, 100)
        Poller.ack(record)
        stage
      end)
    end

    test "emits a quiet partition's lost record again while another flows", context do
      topic = seeded_topic!(context, 2, 1)
      {[lost], stage} = take(gen_stage(options(context, topic, stuck_after: 200)), 1)
      other = 1 - lost.partition

      again =
        Enum.reduce_while(1..100, stage, fn _, stage ->
          Java.produce(context.cluster, topic, [%{partition: other, value: "more"}])
          {[record], stage} = take(stage, 1)
          Process.sleep(100)
          Poller.ack(record)
          if record.partition == other, do: {:cont, stage}, else: {:halt, record}
        end)

      assert %{offset: 0, value: "0"} = again
    end

    test "drains: emits no more, and answers after the last ack", context do
      topic = seeded_topic!(context, 1, 100)
      {records, {module, state}} = take(gen_stage(options(context, topic)), 10)
      {:noreply, [], state} = module.handle_call({:drain, 20}, {self(), :short}, state)
      {:noreply, [], state} = module.handle_call({:drain, :infinity}, {self(), :long}, state)
      {[], stage} = ask({module, state}, 10)

      assert {{:error, :timeout}, stage} = reply(stage, :short)
      Poller.ack(records)
      assert {:ok, _stage} = reply(stage, :long)
    end

    test "emits nothing from before a seek", context do
      topic = seeded_topic!(context, 1, 100)
      {_records, stage} = take(gen_stage(options(context, topic, group_id: nil)), 10)
      :ok = Poller.seek(self(), {topic, 0}, 70)
      assert stage |> take(5) |> elem(0) |> offsets() == [70, 71, 72, 73, 74]
    end

    @tag :telemetry
    test "loses and reorders nothing that the poller took for telemetry's sake", context do
      topic = seeded_topic!(context, 1, 100)
      event = [:kafka_client, :consumer, :record, :queue, :start]
      :telemetry.attach(topic, event, &__MODULE__.ignore/4, nil)
      on_exit(fn -> :telemetry.detach(topic) end)

      {records, stage} = take(gen_stage(options(context, topic, drain: 200_000)), 10)
      eventually(fn -> assert %{{^topic, 0} => %{unacked: 100}} = Poller.stats(self()) end)
      {[], stage} = run_for(stage, 0)
      Poller.ack(Enum.take(records, 5))

      {records, stage} = stage |> subscribe() |> cancel() |> take(20, &Poller.ack/1)
      assert offsets(records) == Enum.to_list(5..24)

      # The rest counts as delivered, but nobody is going to ack it.
      member = Java.member(context.cluster, context.group, [topic])
      assert {{:assigned, _partitions}, stage} = reply(stage, member)
      terminate(stage)
      assert commits(context)[{topic, 0}] >= 25
    end

    test "exits with the reason of its poller", context do
      {module, state} = gen_stage(options(context, context.topic))
      Process.exit(state.source.poller, :kill)
      assert_receive {:EXIT, _poller, :killed} = exit
      assert {:stop, :killed, state} = module.handle_info(exit, state)
      assert module.terminate(:killed, state) == :ok
    end
  end

  describe "a Broadway producer" do
    test "gives BroadwayKafka's message, with nil for null", context do
      topic = create_topic!(context.cluster)
      record = %{key: "k", value: "v", headers: [{"h", "1"}], timestamp: 1_700_000_000_000}
      Java.produce(context.cluster, topic, [record, %{value: nil}])
      {[full, null], _stage} = take(broadway(options(context, topic, group_id: nil)), 2)

      assert %{data: "v", batch_key: {^topic, 0}, status: :ok} = full
      assert %{topic: ^topic, partition: 0, offset: 0, key: "k"} = full.metadata
      assert %{ts: 1_700_000_000_000, headers: [{"h", "1"}], failures: 0} = full.metadata
      assert %{data: nil, metadata: %{key: nil, offset: 1}} = null
    end

    test "retries a failed message with a growing wait, and commits nothing past it", context do
      topic = seeded_topic!(context, 1, 10)
      {messages, stage} = take(broadway(options(context, topic)), 10)
      {bad, good} = List.pop_at(messages, 4)
      ack(good, [])

      {bad, stage} =
        for {failures, wait} <- [{1, 100}, {2, 200}, {3, 400}], reduce: {bad, stage} do
          {bad, stage} ->
            failed_at = System.monotonic_time(:millisecond)
            ack([], [%{bad | data: :changed}])
            {[again], stage} = take(stage, 1)
            assert System.monotonic_time(:millisecond) - failed_at >= wait
            assert %{data: "4", metadata: %{offset: 4, failures: ^failures}} = again
            {again, stage}
        end

      assert Poller.commit(self()) == :ok
      assert commits(context) == %{{topic, 0} => 4}

      {module, stage_pid, data} = bad.acknowledger
      {:ok, data} = module.configure(stage_pid, data, on_failure: :skip)
      ack([], [%{bad | acknowledger: {module, stage_pid, data}}])
      terminate(stage)
      assert commits(context) == %{{topic, 0} => 10}
    end

    test "recovers a partition that is full of failures", context do
      topic = seeded_topic!(context, 1, 40)
      {messages, stage} = take(broadway(options(context, topic, max_unacked_records: 10)), 10)
      ack([], messages)

      {messages, _stage} = take(stage, 40, &ack([&1], []))
      assert Enum.map(messages, & &1.metadata.offset) == Enum.to_list(0..39)
    end

    test "waits for a dead stage's successor, and emits what was unacked first", context do
      topic = seeded_topic!(context, 1, 20)
      {messages, stage} = take(broadway(options(context, topic)), 10)
      ack(Enum.take(messages, 6), [])

      Process.exit(Process.whereis(processor()), :kill)
      {[], stage} = run(stage, fn _, {_, state} -> state.stages.missing != [] end)
      {[], stage} = ask(stage, 14)
      {[], stage} = run_for(stage, 200)

      start_processor()
      {messages, _stage} = run(stage, fn messages, _ -> length(messages) == 14 end)
      assert Enum.map(messages, & &1.metadata.offset) == Enum.to_list(6..19)
    end

    test "emits again what was sent to a processor that it never saw alive", context do
      topic = seeded_topic!(context, 1, 10)
      {_lost, stage} = take(broadway(options(context, topic, stuck_after: 200_000)), 10)

      {pid, monitor} = spawn_monitor(fn -> :ok end)
      assert_receive {:DOWN, ^monitor, :process, _pid, _reason}
      {:ok, state} = Succession.init(around: {Dispatcher, withdrawn: Dispatcher.new_withdrawn()})
      {:ok, 0, state} = Succession.subscribe([], {pid, monitor}, state)
      {:ok, 0, _state} = Succession.cancel({pid, monitor}, state)

      {messages, _stage} = take(stage, 10)
      assert Enum.map(messages, & &1.metadata.offset) == Enum.to_list(0..9)
    end

    test "gives up a partition without waiting for its failed messages", context do
      topic = seeded_topic!(context, 2, 20)
      stage = broadway(options(context, topic, drain: 200_000))
      {messages, stage} = take(stage, 20)
      {bad, good} = Enum.split_with(messages, &(&1.metadata.offset == 7))
      ack(good, bad)

      member = Java.member(context.cluster, context.group, [topic])
      assert {{:assigned, [_]}, stage} = reply(stage, member)
      assert {{:records, [%{offset: 7} | _]}, _stage} = reply(stage, member)
    end

    test "emits nothing once Broadway drains, then commits and leaves", context do
      topic = seeded_topic!(context, 1, 100)
      {messages, {module, state}} = take(broadway(options(context, topic)), 10)
      {:noreply, [], state} = module.prepare_for_draining(state)
      assert {[], stage} = ask({module, state}, 10)

      ack(messages, [])
      assert [_member] = members(context)
      terminate(stage)
      assert {commits(context), members(context)} == {%{{topic, 0} => 10}, []}
    end
  end

  def ignore(_event, _measurements, _metadata, _config), do: :ok

  defp gen_stage(options) do
    {:producer, state, _options} = GenStageProducer.init(GenStageProducer.settings!(options))
    subscribe({GenStageProducer, state})
  end

  defp subscribe({module, state}) do
    {:automatic, state} = module.handle_subscribe(:consumer, [], {self(), make_ref()}, state)
    {module, state}
  end

  defp cancel({module, state}) do
    {:noreply, [], state} = module.handle_cancel({:down, :killed}, {self(), make_ref()}, state)
    {module, state}
  end

  defp broadway(options) do
    start_processor()

    {[], broadway} =
      BroadwayProducer.prepare_for_start(KafkaClient.Test.Pipeline,
        name: pipeline(),
        producer: [module: {BroadwayProducer, options}, concurrency: 1],
        processors: [default: [concurrency: 1, max_demand: 10]],
        batchers: []
      )

    {module, options} = broadway[:producer][:module]
    {:producer, state, _options} = module.init([broadway: [index: 0] ++ broadway] ++ options)
    {module, state}
  end

  defp pipeline, do: :"#{inspect(self())}"
  defp processor, do: process_name(pipeline(), "Processor_default_0")

  defp start_processor do
    test = self()

    spawn(fn ->
      Process.monitor(test)
      receive do: (_down -> :ok)
    end)
    |> Process.register(processor())
  end

  defp ack(successful, failed) do
    [%{acknowledger: {module, stage, _data}} | _] = successful ++ failed
    :ok = module.ack(stage, successful, failed)
  end

  defp terminate({module, state}), do: module.terminate(:shutdown, state)

  defp ask({module, state}, demand) do
    {:noreply, events, state} = module.handle_demand(demand, state)
    {events, {module, state}}
  end

  defp take(stage, count, each \\ & &1) do
    {events, stage} = ask(stage, count)
    Enum.each(events, each)
    run(stage, fn events, _stage -> length(events) >= count end, each, events)
  end

  defp run(stage, done?, each \\ & &1, events \\ []) do
    if done?.(events, stage) do
      {events, stage}
    else
      assert_receive message
      {new, stage} = handle(stage, message)
      Enum.each(new, each)
      run(stage, done?, each, events ++ new)
    end
  end

  defp run_for(stage, milliseconds) do
    Process.send_after(self(), {:timer, :over}, milliseconds)
    {:over, stage} = reply(stage, :timer)
    {[], stage}
  end

  # Nothing may be emitted before `{tag, reply}` arrives.
  defp reply(stage, tag) do
    assert_receive message

    case message do
      {^tag, reply} ->
        {reply, stage}

      other ->
        assert {[], stage} = handle(stage, other)
        reply(stage, tag)
    end
  end

  defp handle({module, state}, message) do
    {:noreply, events, state} = module.handle_info(message, state)
    {events, {module, state}}
  end

  defp offsets(records), do: Enum.map(records, & &1.offset)
end
