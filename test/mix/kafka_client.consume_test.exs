defmodule Mix.Tasks.KafkaClient.ConsumeTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureIO

  alias KafkaClient.Test.OsProcess
  alias Mix.Tasks.KafkaClient.Consume

  @bytes <<0, 255, "é", 10, 200>>

  setup_all do
    cluster = Cluster.shared()
    topic = create_topic!(cluster, partitions: 2)

    Java.produce(cluster, topic, [
      %{partition: 0, timestamp: 1000, key: "k", value: "café", headers: [{"h", nil}]},
      %{partition: 0, timestamp: 2000},
      %{partition: 0, timestamp: 3000, value: @bytes},
      %{partition: 1, timestamp: 1000, value: "other"}
    ])

    [mixed: topic]
  end

  test "prints what the topic holds, and exits", %{mixed: topic} = context do
    assert context |> lines([topic]) |> Enum.sort() == [
             ~s(#{topic}/0@0 "k" "café" [{"h", nil}]),
             ~s(#{topic}/0@1 nil nil),
             ~s(#{topic}/0@2 nil <<0, 255, 195, 169, 10, 200>>),
             ~s(#{topic}/1@0 nil "other")
           ]
  end

  test "the options choose the partition, the start and the count", %{mixed: topic} = context do
    for {arguments, expected} <- [
          {~w(--partition 1), ["1@0"]},
          {~w(--partition 0 --from 1), ["0@1", "0@2"]},
          {~w(--from 1970-01-01T00:00:02.500Z), ["0@2"]},
          {~w(--from LATEST), []},
          {~w(--partition 0 --count 2 --param max.poll.records=1), ["0@0", "0@1"]}
        ] do
      places = for line <- lines(context, [topic | arguments]), do: hd(String.split(line))
      assert places == Enum.map(expected, &"#{topic}/#{&1}")
    end
  end

  test "an offset past a partition's end prints nothing of it", %{mixed: topic} = context do
    assert [line] = lines(context, [topic, "--from", "2"])
    assert line =~ "/0@2"
  end

  test "--follow waits for new records", %{cluster: cluster} = context do
    topic = create_topic!(cluster)
    proxy = start_proxy!(cluster)
    arguments = [topic, "--follow", "--count", "1"]
    task = Task.async(fn -> lines(%{context | servers: Proxy.servers(proxy)}, arguments) end)

    eventually(fn -> Proxy.count(proxy, :fetch) > 1 end)
    Java.produce(cluster, topic, ["new"])
    assert Task.await(task, 30_000) == [~s(#{topic}/0@0 nil "new")]
  end

  test "--values writes nothing but the exact bytes to standard output", context do
    task = ~w(do app.config --no-compile + kafka_client.consume #{context.mixed} --values)
    options = ~w(--partition 0 --servers #{hd(context.servers)} --param enable.auto.commit=true)
    errors = Path.join(OsProcess.scratch_directory(), "errors")
    command = ["-c", ~S(exec mix "$@" 2>"$0"), errors] ++ task ++ options

    assert System.cmd("sh", command, env: [{"MIX_ENV", "test"}]) ==
             {"café\n\n" <> @bytes <> "\n", 0}

    assert File.read!(errors) =~ "enable.auto.commit"
  end

  test "a mistake gets a plain message", %{mixed: topic} = context do
    for {arguments, message} <- [
          {[], ~r/Name a topic/},
          {[context.topic], ~r/#{context.topic}/},
          {[topic, context.topic], ~r/#{context.topic}/},
          {[topic, "--partition", "9"], ~r/partition 9/},
          {[topic, "--count", "0"], ~r/--count/},
          {[topic, "--from", "yesterday"], ~r/--from.*ISO 8601/},
          {[topic, "--param", "check.crcs"], ~r/key=value/},
          {[topic, "--param", "check.crcs=maybe"], ~r/check.crcs/}
        ] do
      assert_raise Mix.Error, message, fn -> lines(context, arguments) end
    end

    assert_raise OptionParser.ParseError, ~r/--form/, fn -> lines(context, [topic, "--form"]) end
  end

  defp lines(context, arguments) do
    arguments = ["--servers", Enum.join(context.servers, ",") | arguments]
    {output, _warnings} = with_io(:stderr, fn -> capture_io(fn -> Consume.run(arguments) end) end)
    String.split(output, "\n", trim: true)
  end
end
