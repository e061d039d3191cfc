defmodule KafkaClient.Endurance.RestartsTest do
  use KafkaClient.Test.Case, async: false
  use KafkaClient.Test.Endurance

  import KafkaClient.Test.Consuming, only: [seeded_topic!: 3]

  alias KafkaClient.{Admin, Consumer, Producer}
  alias KafkaClient.Consumer.Poller

  @moduletag :slow

  test "1,000 starts and stops of every kind of client, half by :kill, leave nothing", context do
    backlog = seeded_topic!(context.cluster, 4000, partitions: 4, value_size: 500)
    output = create_topic!(context.cluster, partitions: 4)
    setting = %{servers: context.servers, backlog: backlog, output: output, group: context.group}

    {before, later} =
      in_new_vm(fn ->
        sockets = sample().sockets
        # The engine's threads and the allocators' arenas come with the first clients, and stay.
        churn(1..100, setting)
        before = at_rest(sockets)
        churn(101..1100, setting)
        {before, at_rest(sockets)}
      end)

    figure(
      "1,000 restarts: threads #{before.threads} to #{later.threads}, " <>
        "processes #{before.processes} to #{later.processes}, no socket left, " <>
        "memory #{megabytes(before.memory)} to #{megabytes(later.memory)}"
    )

    assert later.threads <= before.threads
    assert later.processes <= before.processes
    # Each round moves 4 MB, so keeping even a hundredth of that would show.
    assert later.memory < before.memory + 32_000_000
  end

  defp churn(rounds, setting) do
    rounds
    |> Task.async_stream(&start_and_stop(&1, setting), max_concurrency: 4, timeout: :infinity)
    |> Enum.each(fn {:ok, stale} -> Poller.ack(stale) end)
  end

  # Each client ends with requests on their way and records in its buffers.
  defp start_and_stop(round, %{servers: servers} = setting) do
    Process.flag(:trap_exit, true)
    caller = self()
    reading = [servers: servers, subscriptions: [setting.backlog]]
    member = [group_id: "#{setting.group}-#{round}", handler: &send(caller, &1)]
    {:ok, consumer} = Consumer.start_link(member ++ reading)
    {:ok, poller} = Poller.start_link([processor: caller, delivery: :batches] ++ reading)
    {:ok, producer} = Producer.start_link(servers: servers)
    {:ok, admin} = Admin.start_link(servers: servers)

    record = %{topic: setting.output, value: :rand.bytes(500)}
    assert [{:ok, _record}] = Enum.to_list(Producer.sync_send(producer, [record], 60_000))
    assert {:ok, _topics} = Admin.describe_topics(admin, [setting.backlog])
    assert_receive {^poller, {:records, stale}}, 60_000
    assert_receive {:records, _records}, 60_000
    for _ <- 1..100, do: :ok = Producer.send(producer, record, on_completion: &send(caller, &1))

    for client <- [producer, consumer, poller, admin] do
      if rem(round, 2) == 0, do: GenServer.stop(client), else: Process.exit(client, :kill)
      assert_receive {:EXIT, ^client, _reason}, 60_000
    end

    Enum.take(stale, 1)
  end

  defp at_rest(sockets) do
    eventually(fn ->
      assert {sample().sockets, Registry.count(KafkaClient.Registry)} == {sockets, 0}
    end)

    # The VM hands freed memory back within this time.
    Process.sleep(2000)
    Map.put(sample(), :processes, length(Process.list()))
  end
end
