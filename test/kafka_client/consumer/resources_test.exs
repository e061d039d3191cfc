defmodule KafkaClient.Consumer.ResourcesTest do
  # It counts what the whole VM holds.
  use KafkaClient.Test.Case, async: false

  import KafkaClient.Test.{Consuming, Producing}

  alias KafkaClient.Consumer.Poller

  setup_all do
    [backlog: seeded_topic!(Cluster.shared(), 4000, partitions: 4, value_size: 500)]
  end

  test "500 starts and stops under traffic leave nothing behind", %{cluster: cluster} = context do
    steady = start_poller!(cluster, [context.backlog], max_unacked_records: 2)
    held = receive_records(steady, 8)
    {history, output} = {History.new(), create_topic!(cluster)}
    producer = start_producer!(context.servers)

    turn = fn round ->
      send_noted(producer, history, %{topic: output, value: "#{round}"})
      churn(round, context, output)
    end

    Enum.each(1..50, turn)
    History.resources(history)
    Enum.each(51..550, turn)

    eventually(fn ->
      log = Java.read(cluster, output)
      assert length(log) == 550
      History.resources(history)
      # Each poller fetched 2 MB, so keeping its buffers would take a gigabyte.
      History.assert_clean(history, log, memory_slack: 100_000_000)
    end)

    Poller.ack(held)
    assert length(consume_all(steady)) == 3992
  end

  test "the VM halts with clients open and busy", %{servers: servers, backlog: topic} = context do
    record = %{topic: create_topic!(context.cluster), value: "v"}

    script = """
    {:ok, _} = Application.ensure_all_started(:kafka_client)
    {:ok, producer} = KafkaClient.Producer.start_link(servers: #{inspect(servers)})
    options = [processor: self(), servers: #{inspect(servers)}, subscriptions: [#{inspect(topic)}]]
    for _ <- 1..10, do: KafkaClient.Consumer.Poller.start_link(options)
    receive do: ({_, {:record, _}} -> IO.puts("reading"))
    for _ <- 1..1000, do: :ok = KafkaClient.Producer.send(producer, #{inspect(record)})
    """

    for ending <- ["System.halt(0)", "System.stop(0); Process.sleep(:infinity)"] do
      arguments = ["-pa", Application.app_dir(:kafka_client, "ebin"), "-e", script <> ending]
      assert System.cmd("elixir", arguments, stderr_to_stdout: true) == {"reading\n", 0}
    end
  end

  defp churn(round, context, output) do
    stale =
      Task.async(fn ->
        topics = [context.backlog, output]
        options = [processor: self(), servers: context.servers, subscriptions: topics]
        {:ok, poller} = Poller.start_link([delivery: :batches] ++ options)
        Process.unlink(poller)
        records = if rem(round, 5) == 0, do: [], else: receive_records(poller, 1)

        case rem(round, 3) do
          0 -> Poller.stop(poller)
          1 -> Process.exit(poller, :kill)
          2 -> :ends_with_its_processor
        end

        records
      end)

    assert Poller.ack(Task.await(stale, :infinity)) == :ok
    :erlang.garbage_collect()
  end
end
