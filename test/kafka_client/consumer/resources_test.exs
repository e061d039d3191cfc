defmodule KafkaClient.Consumer.ResourcesTest do
  # It counts what the whole VM holds.
  use KafkaClient.Test.Case, async: false

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Resources

  setup_all do
    [backlog: seeded_topic!(Cluster.shared(), 4000, partitions: 4, value_size: 500)]
  end

  test "500 starts and stops under traffic leave nothing behind", context do
    steady = start_poller!(context.cluster, [context.backlog], max_unacked_records: 2)
    held = receive_records(steady, 8)
    Enum.each(1..50, &churn(&1, context))
    before = sample()

    Enum.each(1..500, &churn(&1, context))

    eventually(fn ->
      now = sample()
      assert now.sockets <= before.sockets
      assert now.threads <= before.threads
      # Each poller fetched 2 MB, so keeping its buffers would take a gigabyte.
      assert now.memory < before.memory + 100_000_000
    end)

    Poller.ack(held)
    assert length(consume_all(steady)) == 3992
  end

  test "the VM halts with consumers open and busy", %{servers: servers, backlog: topic} do
    script = """
    {:ok, _} = Application.ensure_all_started(:kafka_client)
    options = [processor: self(), servers: #{inspect(servers)}, subscriptions: [#{inspect(topic)}]]
    for _ <- 1..10, do: KafkaClient.Consumer.Poller.start_link(options)
    receive do: ({_, {:record, _}} -> IO.puts("reading"))
    """

    for ending <- ["System.halt(0)", "System.stop(0); Process.sleep(:infinity)"] do
      arguments = ["-pa", Application.app_dir(:kafka_client, "ebin"), "-e", script <> ending]
      assert System.cmd("elixir", arguments, stderr_to_stdout: true) == {"reading\n", 0}
    end
  end

  defp churn(round, context) do
    stale =
      Task.async(fn ->
        options = [processor: self(), servers: context.servers, subscriptions: [context.backlog]]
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

  defp sample do
    Enum.each(Process.list(), &:erlang.garbage_collect/1)
    Resources.sample()
  end
end
