defmodule KafkaClient.Pipeline.ExamplesTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Pipeline

  @tag :gen_stage
  test "the GenStage example prints a topic, and commits when it is stopped", context do
    topic = seeded_topic!(context, 1, 3)
    run("examples/gen_stage.exs", context, topic, [~s(partition 0 offset 2: "2")])
    assert commits(%{context | group: "#{topic}-printer"}) == %{{topic, 0} => 3}
  end

  @tag :broadway
  test "the Broadway example adds numbers up, and gives up on the rest", context do
    topic = create_topic!(context.cluster)
    Java.produce(context.cluster, topic, ["20", "many", "22"])
    run("examples/broadway.exs", context, topic, ["add up to 42", ~s(giving up on "many")])
    assert commits(%{context | group: "#{topic}-sums"}) == %{{topic, 0} => 3}
  end

  # An example also ends when its input does, so none outlives a failed test.
  defp run(example, context, topic, expected) do
    port =
      Port.open({:spawn_executable, System.find_executable("mix")}, [
        :binary,
        :exit_status,
        :stderr_to_stdout,
        args: ["run", "--no-compile", example, hd(context.servers), topic],
        env: [{~c"MIX_ENV", ~c"test"}]
      ])

    refute await_output(port, expected, "") =~ "warning:"
    Port.command(port, "\n")
    assert_receive {^port, {:exit_status, 0}}
  end

  defp await_output(port, expected, output) do
    if Enum.all?(expected, &(output =~ &1)) do
      output
    else
      assert_receive {^port, {:data, more}}, 60_000, "the example printed only:\n#{output}"
      await_output(port, expected, output <> more)
    end
  end
end
