defmodule KafkaClient.Pipeline.TopologyTest do
  use ExUnit.Case, async: true

  alias KafkaClient.{BroadwayProducer, GenStageProducer}
  alias KafkaClient.Consumer.Backoff
  alias KafkaClient.Pipeline.Routes

  @options [servers: ["127.0.0.1:1"], subscriptions: ["orders"], group_id: "billing"]
  @batcher [concurrency: 3, batch_size: 100, batch_timeout: 1000]

  test "processors and batchers are routed, whatever a message's metadata" do
    broadway = prepare([], batchers: [db: @batcher])

    for stage <- [broadway[:processors][:default], broadway[:batchers][:db]],
        metadata <- [%{}, %{route: :mine}, %{route: -1}, %{topic: "a", partition: 1}, nil] do
      assert stage[:partition_by].(%{metadata: metadata}) in 0..(2 ** 27)
    end
  end

  test "a user's :partition_by is refused unless ordering is :none" do
    own = &byte_size(&1.data)
    batchers = [batchers: [db: [partition_by: own] ++ @batcher]]

    for ordering <- [:partition, :key] do
      assert_raise ArgumentError, ~r/:db in :batchers has a :partition_by/, fn ->
        prepare([ordering: ordering], batchers)
      end
    end

    broadway = prepare([ordering: :none], batchers)
    assert broadway[:batchers][:db][:partition_by] == own
    refute broadway[:processors][:default][:partition_by]
  end

  test "the limits leave room for full batches" do
    assert %{max_unacked_records: 1000, max_unacked_bytes: 1_000_000} = settings([], [])

    big = [batchers: [db: [batch_size: 5000, batch_timeout: 90_000] ++ @batcher]]
    settings = settings([], big)
    assert settings.max_unacked_records / 2 > 5000
    assert settings.max_unacked_bytes / 2 > 5000 * 1000
    assert settings.stuck_after == 150_000
    assert settings([ordering: :key], big).max_unacked_records / 2 > 3 * 5000

    by_function = [batch_size: {0, fn _, n -> {:cont, n} end}, max_demand: 2000] ++ @batcher
    assert settings([], batchers: [db: by_function]).max_unacked_records / 2 > 2000

    assert settings([max_unacked_records: "6000"], big).max_unacked_records == 6000

    assert_raise ArgumentError, ~r/must exceed the largest :batch_size, 5000/, fn ->
      prepare([max_unacked_records: 5000], big)
    end
  end

  test "a drain outlasts the wait for a batch to fill" do
    slow = [batchers: [db: [batch_timeout: 30_000] ++ @batcher]]
    assert settings([], []).drain == 5000
    assert settings([], batchers: [db: @batcher]).drain == 5000
    assert settings([], slow).drain == 34_000
    assert settings([drain: 0], slow).drain == 0
  end

  test "every stage is watched, also at Broadway's default concurrency" do
    {_module, options} = prepare([], batchers: [db: @batcher])[:producer][:module]
    last = System.schedulers_online() * 2 - 1
    assert length(options[:plan].stages) == last + 1 + 1 + 3

    for name <- ["Processor_default_#{last}", "Batcher_db", "BatchProcessor_db_2"],
        do: assert(:"orders.Broadway.#{name}" in options[:plan].stages)
  end

  test "wrong options are refused by name" do
    for {options, message} <- [
          {[hosts: [localhost: 9092]], ~r/unknown option :hosts/},
          {[ordering: :topic], ~r/:ordering option must be :partition, :key or :none/},
          {[on_failure: :ack], ~r/:on_failure option must be :retry or :skip/},
          {[group_id: nil], ~r/:concurrency above 1 needs a :group_id/}
        ] do
      assert_raise ArgumentError, message, fn -> prepare(options, []) end
    end

    for {options, message} <- [
          {[processor: self()], ~r/unknown option :processor/},
          {[dispatcher: "partition"], ~r/:dispatcher option must be a module/},
          {[dispatcher: {NoSuchDispatcher, []}], ~r/:dispatcher option must be a module/}
        ] do
      assert_raise ArgumentError, message, fn ->
        GenStageProducer.start_link(options ++ @options)
      end
    end
  end

  test "what Broadway and supervisors keep shows no secret" do
    params = %{"ssl.key.password" => "hunter2", "group.instance.id" => "node-a"}
    broadway = prepare([consumer_params: params], [])
    spec = GenStageProducer.child_spec([consumer_params: params] ++ @options)

    refute :erlang.term_to_binary(broadway) =~ "hunter2"
    refute inspect(spec, limit: :infinity) =~ "hunter2"
  end

  test "any partitions are spread evenly, and keep their routes while others come and go" do
    partitions = for topic <- ["a", "b", "c"], partition <- [0, 8, 16, 24], do: {topic, partition}
    routes = Routes.update(Routes.new(:partition, make_ref()), {:assigned, partitions})
    before = Map.new(partitions, &{&1, Routes.fetch!(routes, &1)})
    assert Enum.sort(Map.values(before)) == Enum.to_list(0..11)

    {gone, kept} = Enum.split(partitions, 2)
    new = [{"d", 0}, {"d", 8}]
    routes = routes |> Routes.update({:unassigned, gone}) |> Routes.update({:assigned, new})
    assert Enum.all?(kept, &(Routes.fetch!(routes, &1) == before[&1]))
    assert Enum.sort(Enum.map(new ++ kept, &Routes.fetch!(routes, &1))) == Enum.to_list(0..11)
  end

  test "the wait before a retry doubles up to 30 seconds" do
    assert Enum.map([1, 2, 9, 10, 1_000_000], &Backoff.milliseconds/1) ==
             [100, 200, 25_600, 30_000, 30_000]
  end

  defp prepare(options, broadway) do
    defaults = [
      name: :orders,
      producer: [module: {BroadwayProducer, Keyword.merge(@options, options)}, concurrency: 2],
      processors: [default: [max_demand: 10]],
      batchers: []
    ]

    {[], broadway} =
      BroadwayProducer.prepare_for_start(__MODULE__, Keyword.merge(defaults, broadway))

    broadway
  end

  defp settings(options, broadway) do
    {_module, options} = prepare(options, broadway)[:producer][:module]
    hd(options[:plan].members)
  end
end
