defmodule KafkaClient.ManualTest do
  use KafkaClient.Test.Case, async: true

  alias KafkaClient.{Admin, BroadwayProducer, Consumer, GenStageProducer, Producer}
  alias KafkaClient.Test.{Consuming, Pipeline}

  test "every public function has documentation" do
    undocumented =
      for {module, _text, entries} <- public_modules(),
          {{:function, name, arity}, _line, _signature, :none, _meta} <- entries,
          do: {module, name, arity}

    assert undocumented == []
  end

  describe "on a new topic, the example of" do
    test "the README reads what it writes", context do
      [_dependency, example] = page_examples("README.md")
      assert_prints(run(example, context), ~s("paid"))
    end

    test "the Admin creates it", %{cluster: cluster, topic: topic} = context do
      await(run(module_example(Admin), context))
      assert length(Java.Admin.describe_topic(cluster, topic)) == 12
    end

    test "the admin page creates it, shows a group's lag and moves the group", context do
      %{cluster: cluster, topic: topic, group: group} = context
      [start, create, lag, move] = page_examples("docs/admin.md")
      own = %{"audit" => unique("topic"), "prices" => unique("topic"), "factor: 3" => "factor: 1"}
      await(run(start <> String.replace(create, Map.keys(own), &own[&1]), context))
      assert length(Java.Admin.describe_topic(cluster, topic)) == 24

      Java.seed(cluster, topic, 1000, partition: 0)
      read = ~s|Admin.alter_consumer_group_offsets(admin, "billing", %{{"orders", 0} => 950})\n|
      await(run(start <> read <> lag <> move, context))

      assert %{{^topic, 0} => 900, {^topic, 3} => 0} =
               Java.Admin.committed_offsets(cluster, group)
    end
  end

  describe "on an empty topic, the example of" do
    setup context, do: [topic: create_topic!(context.cluster, partitions: 3)]

    test "the Producer writes a record", context do
      await(run(module_example(Producer), context))
      assert [%{key: "17", value: "paid"}] = written(context)
    end

    test "the producing page writes in three ways", context do
      [children, sends] = page_examples("docs/producing.md")
      start = "Supervisor.start_link(children, strategy: :one_for_one)"
      await(run(Enum.join([children, start, sends], "\n"), context))
      assert [%{value: "paid"}, _, _] = written(context)
    end

    test "the brod page keeps a key on brod's partition", context do
      start = ~s|{:ok, producer} = KafkaClient.Producer.start_link(servers: ["localhost:9092"])|
      example = page_example("migration-brod", "phash2")
      await(run(Enum.join([start, ~s(key = "17"), example], "\n"), context))
      assert [%{partition: partition}] = written(context)
      assert partition == rem(:erlang.phash2("17"), 3)
    end
  end

  describe "on a topic with a record, the example of" do
    setup context do
      topic = create_topic!(context.cluster)
      Java.produce(context.cluster, topic, ["paid"])
      [topic: topic]
    end

    for {module, tags} <- [
          {Consumer, []},
          {Consumer.Poller, []},
          {Consumer.Stream, []},
          {GenStageProducer, [gen_stage: true]}
        ] do
      @tag tags
      test "#{inspect(module)} prints it", context do
        assert_prints(run(module_example(unquote(module)), context), ~s("paid"))
      end
    end

    for {page, part, tags} <- [
          {"consuming", "Stream.new", []},
          {"pipelines", "use GenStage", [gen_stage: true]}
        ] do
      @tag tags
      test "the #{page} page with #{part} prints it", context do
        assert_prints(run(page_example(unquote(page), unquote(part)), context), ~s("paid"))
      end
    end

    test "the brod page prints it, once it starts at the beginning", context do
      example = String.replace(page_example("migration-brod", "handler:"), "latest", "earliest")
      assert_prints(run(example, context), ~s("paid"))
    end

    test "the groups page handles it", context do
      handler = ~s|&for({:records, [record]} <- [&1], do: IO.puts(record.value))|
      example = String.replace(page_example("groups", "handler:"), "&Billing.handle/1", handler)
      assert_prints(run(example, context), "paid")
    end

    test "the consuming page loads it into a table", context do
      example = String.replace(page_example("consuming", ":ets.new"), ~s("prices"), ~s("orders"))
      assert_prints(run(example, context), "loaded")
      assert :ets.tab2list(:prices) == [{nil, "paid"}]
    end

    @tag :broadway
    test "the BroadwayProducer handles it", context do
      print = "message: &tap(&1, fn message -> IO.puts(message.data) end)"
      example = with_callbacks(module_example(BroadwayProducer), print)
      assert_prints(run(example, context), "paid")
    end

    @tag :broadway
    test "the pipelines page gives up on it after five failures", context do
      module = """
      defmodule MyApp.DeadLetters do
        def put(message), do: IO.puts("\#{message.data} \#{message.metadata.failures}")
        #{page_example("pipelines", "handle_failed")}
      end
      """

      callbacks =
        "message: &Broadway.Message.failed(&1, :no), " <>
          "failed: &MyApp.DeadLetters.handle_failed(&1, nil)"

      start = with_callbacks(page_example("pipelines", "Broadway.start_link"), callbacks)
      assert_prints(run(module <> start, context), "paid 5")
      Pipeline.await_commits(context, context.topic)
    end
  end

  @tag :telemetry
  test "the telemetry page's handler gets an error", context do
    # It hears every test's clients, so it must not print.
    test = ":erlang.list_to_pid(#{inspect(:erlang.pid_to_list(self()))})"
    example = String.replace(page_example("telemetry", "attach"), "IO.puts(", "send(#{test}, ")
    on_exit(fn -> apply(:telemetry, :detach, ["kafka-errors"]) end)
    await(run(example, context))

    server = "127.0.0.1:#{Ports.reserve()}"
    Consuming.start_poller!([server], ["orders"])

    eventually(fn ->
      assert_receive "unreachable: " <> message
      message =~ server
    end)
  end

  # The Broadway examples leave the callbacks to the reader.
  defp with_callbacks(example, callbacks) do
    module = "#{inspect(Pipeline)}, context: %{#{callbacks}},"
    String.replace(example, "MyPipeline,", module, global: false)
  end

  defp page_example(page, part), do: Enum.find(page_examples("docs/#{page}.md"), &(&1 =~ part))

  defp public_modules do
    for module <- Application.spec(:kafka_client, :modules),
        String.starts_with?("#{module.module_info(:compile)[:source]}", Path.expand("lib")),
        {:docs_v1, _, _, _, %{"en" => text}, _, entries} <- [Code.fetch_docs(module)],
        do: {module, text, entries}
  end

  defp page_examples(path),
    do: for([_, code] <- Regex.scan(~r/^```elixir\n(.*?)^```/ms, File.read!(path)), do: code)

  defp module_example(module) do
    {_module, text, _entries} = List.keyfind!(public_modules(), module, 0)
    hd(Regex.run(~r/^ {4}\S.*\n(?: {4}.*\n|\n)*/m, text))
  end

  # Runs the code with the test's own names, in a process that lasts for as long as the test.
  defp run(code, context) do
    names = %{
      "localhost:9092" => hd(context.servers),
      "orders" => context.topic,
      "billing" => context.group,
      "MyApp.Producer" => inspect(:"#{context.group}")
    }

    code = String.replace(code, Map.keys(names), &names[&1])
    {:ok, output} = StringIO.open("")
    test = self()

    example = fn ->
      Process.group_leader(self(), output)
      Code.eval_string(code)
      send(test, {:finished, output})
      Process.sleep(:infinity)
    end

    start_link_supervised!({Task, example}, id: make_ref())
    output
  end

  defp await(output), do: assert_receive({:finished, ^output})

  defp assert_prints(output, line),
    do: eventually(fn -> assert StringIO.contents(output) == {"", line <> "\n"} end)

  defp written(%{cluster: cluster, topic: topic}),
    do: eventually(fn -> assert [_ | _] = Java.read(cluster, topic) end)
end
