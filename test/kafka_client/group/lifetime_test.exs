defmodule KafkaClient.Group.LifetimeTest do
  # Threads and sockets are counted for the whole VM.
  use KafkaClient.Test.Case, async: false

  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Resources

  test "500 members that start and stop leave nothing behind", %{cluster: cluster} = context do
    context = %{context | topic: create_topic!(cluster, partitions: 2)}
    Java.seed(cluster, context.topic, 2000)
    traffic = start_traffic(context, %{context.topic => 2})
    first = live_once(context, 0)
    before = Resources.sample()

    stale = Enum.map(1..500, &live_once(context, &1))
    :erlang.garbage_collect()
    commits = committed(context)
    assert Poller.ack(Enum.concat([first | stale])) == :ok
    stop_traffic(traffic)

    assert committed(context) == commits
    assert Java.Admin.describe_group(cluster, context.group).members == []

    eventually(fn ->
      now = Resources.sample()
      assert now.sockets <= before.sockets
      assert now.threads <= before.threads
      assert now.memory <= before.memory + 64_000_000
    end)
  end

  # Every other member stops somewhere on its way into the group.
  defp live_once(context, round) do
    options =
      options(context,
        processor: self(),
        max_unacked_records: 4,
        params: %{"max.poll.records" => 2}
      )

    {:ok, poller} = Poller.start_link(options)
    if rem(round, 2) == 1, do: Process.sleep(rem(round, 7))
    records = if rem(round, 2) == 0, do: receive_records(poller, 2), else: []
    Poller.ack(Enum.take(records, 1))
    :ok = Poller.stop(poller)
    flush(poller)
    records
  end

  defp flush(poller) do
    receive do
      {^poller, _notification} -> flush(poller)
    after
      0 -> :ok
    end
  end
end
