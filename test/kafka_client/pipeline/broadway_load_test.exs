defmodule KafkaClient.Pipeline.BroadwayLoadTest do
  # Pipelines under steady traffic, while the group changes.

  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Pipeline

  @compile {:no_warn_undefined, Broadway}
  @moduletag :broadway

  for {ordering, params} <- [
        partition: %{},
        key: %{"partition.assignment.strategy" => "cooperative-sticky"}
      ] do
    test "order by #{ordering} holds while a second pipeline joins and leaves", context do
      topic = create_topic!(context.cluster, partitions: 16)
      params = Map.put(unquote(Macro.escape(params)), "heartbeat.interval.ms", 100)
      options = options(context, topic, ordering: unquote(ordering), consumer_params: params)
      {processed, batched} = {new_log(), new_log()}

      shape = [
        producer: [concurrency: 4],
        processors: [default: [concurrency: 8]],
        batchers: [default: [concurrency: 3, batch_size: 20, batch_timeout: 50]],
        message: &log(processed, &1),
        batch: &log(batched, &1)
      ]

      writer = start_writer(context, topic, 16)
      start!(options, shape)
      await_members(context, 4, batched)
      second = start!(options, shape)
      await_members(context, 8, batched)
      Broadway.stop(second)
      await_members(context, 4, batched)
      written = stop_writer(writer)
      await_commits(context, topic)

      for log <- [processed, batched] do
        entries = entries(log)
        assert entries |> Enum.map(& &1.number) |> Enum.sort() == Enum.to_list(0..(written - 1))

        for {_, numbers} <- Enum.group_by(entries, & &1[unquote(ordering)], & &1.number),
            do: assert(numbers == Enum.sort(numbers))
      end

      assert processed |> entries() |> Enum.uniq_by(& &1.by) |> length() == 16
    end
  end

  test "ordering: :key spreads one partition over the processors", context do
    topic = seeded_topic!(context, 1, 200, key_size: 4)
    options = options(context, topic, group_id: nil, ordering: :key)
    start!(options, processors: [default: [concurrency: 4]], message: report(:handled))
    assert collect(:handled, 200) |> Enum.uniq_by(& &1.by) |> length() == 4
  end

  @tag :broadway_kafka
  test "a BroadwayKafka group is taken over one member at a time, and handed back", context do
    topic = create_topic!(context.cluster, partitions: 6)
    handled = new_log()
    shape = [message: &log(handled, &1)]

    params = %{
      "partition.assignment.strategy" => "roundrobin_v2,range",
      "heartbeat.interval.ms" => 100
    }

    ours = fn -> start!(options(context, topic, consumer_params: params), shape) end

    brod = [
      hosts: Enum.join(context.servers, ","),
      group_id: context.group,
      topics: [topic],
      offset_reset_policy: :earliest,
      receive_interval: 50,
      fetch_config: [max_wait_time: 10],
      group_config: [heartbeat_rate_seconds: 1, rejoin_delay_seconds: 0]
    ]

    theirs = fn -> start!([], [producer: [module: {BroadwayKafka.Producer, brod}]] ++ shape) end
    writer = start_writer(context, topic, 6)
    first = theirs.()
    await_members(context, 1, handled)
    second = theirs.()
    await_members(context, 2, handled)

    # The oldest member leads, so each side assigns for the other in turn.
    for old <- [first, second] do
      ours.()
      await_members(context, 3, handled)
      Broadway.stop(old)
      await_members(context, 2, handled)
    end

    theirs.()
    await_members(context, 3, handled)
    written = stop_writer(writer)
    await_commits(context, topic)

    numbers = handled |> entries() |> Enum.map(& &1.number) |> Enum.uniq() |> Enum.sort()
    assert numbers == Enum.to_list(0..(written - 1))
  end

  # Waits until the group has settled, and each partition has had records handled since.
  defp await_members(context, count, log) do
    group =
      eventually(fn ->
        assert %{state: :stable} =
                 group = Java.Admin.describe_group(context.cluster, context.group)

        assert Enum.count(group.members, &(&1.assignment != [])) == count
        group
      end)

    since = System.unique_integer([:monotonic])
    partitions = for member <- group.members, {_, partition} <- member.assignment, do: partition

    eventually(fn ->
      seen = :ets.select(log, [{{:"$1", %{partition: :"$2"}}, [{:>, :"$1", since}], [:"$2"]}])
      assert partitions -- seen == []
    end)
  end

  defp start_writer(context, topic, partitions) do
    Task.async(fn -> write(Java.producer(context.cluster), topic, partitions, 0) end)
  end

  defp write(producer, topic, partitions, first) do
    records =
      for number <- first..(first + 199) do
        key = rem(number, partitions * 5)
        %{key: "#{key}", value: "#{number}", partition: rem(key, partitions)}
      end

    Java.send_records(producer, topic, records)

    receive do
      :stop -> first + 200
    after
      30 -> write(producer, topic, partitions, first + 200)
    end
  end

  defp stop_writer(writer) do
    send(writer.pid, :stop)
    Task.await(writer, 30_000)
  end

  # Messages from different processes may overtake each other, so order is noted in a table.
  defp new_log, do: :ets.new(:log, [:ordered_set, :public])

  defp log(log, messages) do
    for %{data: data, metadata: metadata} <- List.wrap(messages) do
      {number, _filling} = Integer.parse(data)

      entry =
        Map.merge(Map.take(metadata, ~w(topic partition offset key)a), %{
          number: number,
          by: self()
        })

      :ets.insert(log, {System.unique_integer([:monotonic]), entry})
    end

    messages
  end

  defp entries(log), do: :ets.select(log, [{{:_, :"$1"}, [], [:"$1"]}])
end
