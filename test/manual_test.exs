defmodule KafkaClient.ManualTest do
  use KafkaClient.Test.Case, async: true

  alias KafkaClient.{Admin, BroadwayProducer, Consumer, GenStageProducer, Producer}
  alias KafkaClient.Test.Pipeline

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
      example = Enum.find(page_examples("docs/migration-brod.md"), &(&1 =~ "phash2"))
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

    @tag :broadway
    test "the BroadwayProducer handles it", context do
      # The example leaves the callbacks to the reader.
      callbacks =
        "#{inspect(Pipeline)}, context: %{message: &tap(&1, fn m -> IO.puts(m.data) end)},"

      BroadwayProducer
      |> module_example()
      |> String.replace("MyPipeline,", callbacks, global: false)
      |> run(context)
      |> assert_prints("paid")
    end
  end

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

    start_link_supervised!({Task, example})
    output
  end

  defp await(output), do: assert_receive({:finished, ^output})

  defp assert_prints(output, line),
    do: eventually(fn -> assert StringIO.contents(output) == {"", line <> "\n"} end)

  defp written(%{cluster: cluster, topic: topic}),
    do: eventually(fn -> assert [_ | _] = Java.read(cluster, topic) end)
end
