defmodule KafkaClient.Endurance.ScaleTest do
  # Memory is the growth of the whole VM, so it includes the records that handlers hold.
  use KafkaClient.Test.Case, async: false
  use KafkaClient.Test.Endurance

  import KafkaClient.Test.Consuming, only: [seeded_topic!: 3]

  alias KafkaClient.{Consumer, Producer}
  alias KafkaClient.Consumer.Poller

  @moduletag :slow
  @moduletag timeout: 600_000

  # The default `:max_buffered_bytes`, and the eighth more that is kept as spare buffers.
  @budget 72 * 1024 * 1024

  # What the default `internal.buffer_size` may take, and the spare buffers.
  @producer_budget (2.5 * 256 + 16) * 1024 * 1024

  @idle_window 10_000

  # A partition's state in the engine, and its process.
  @per_partition 20_000

  @tag cluster: [properties: %{"log.index.size.max.bytes" => 4096}]
  test "2,000 partitions are read within the budget, and cost little once idle", context do
    %{cluster: cluster, servers: servers, group: group} = context
    topic = create_topic!(cluster, partitions: 2000)
    Java.seed(cluster, topic, 600_000, value_size: 1000, properties: %{"batch.size" => 16_384})

    {peak, cpu} =
      in_new_vm(fn ->
        before = sample()
        read(600_000, servers: servers, subscriptions: [topic], group_id: group)
        {peak_memory() - before.memory, idle_cpu()}
      end)

    figure(
      "2,000 partitions, 600 MB: #{megabytes(peak)} at the peak, #{cpu}% of a core when idle"
    )

    assert peak < @budget + 2000 * @per_partition
    assert cpu < 1
  end

  for {partitions, size, count} <- [{2000, 1000, 1_000_000}, {4, 10_000_000, 100}] do
    @tag cluster: [properties: %{"log.index.size.max.bytes" => 4096}]
    test "records of #{size} bytes are written to #{partitions} partitions within the budget",
         %{cluster: cluster, servers: servers} do
      {partitions, size, count} = unquote(Macro.escape({partitions, size, count}))
      configs = %{"max.message.bytes" => 11_000_000}
      topic = create_topic!(cluster, partitions: partitions, configs: configs)
      options = [servers: servers, producer_params: %{"max.request.size" => 11_000_000}]

      {peak, cpu} =
        in_new_vm(fn ->
          record = %{topic: topic, value: :binary.copy("x", size), partition: 0}
          before = sample()
          {:ok, producer} = Producer.start_link(options)
          send = &(:ok = Producer.send(producer, %{record | partition: rem(&1, partitions)}))
          Enum.each(1..count, send)
          eventually(fn -> assert drained?(producer) end)
          cpu = idle_cpu()
          Producer.stop(producer)
          {peak_memory() - before.memory, cpu}
        end)

      figure(
        "Producing 1 GB to #{partitions} partitions: #{megabytes(peak)} at the peak, " <>
          "#{cpu}% of a core when idle"
      )

      assert Enum.sum(Map.values(Java.Admin.end_offsets(cluster, topic))) == count
      assert peak < @producer_budget
      assert cpu < 1
    end
  end

  test "200 pollers give their buffers back, and cost little once idle", context do
    %{cluster: cluster, servers: servers} = context
    topic = seeded_topic!(cluster, 2000, partitions: 4, value_size: 1000)

    {before, peak, later, cpu} =
      in_new_vm(fn ->
        before = sample()

        options = [
          servers: servers,
          subscriptions: [topic],
          processor: self(),
          delivery: :batches
        ]

        for _ <- 1..200, do: {:ok, _poller} = Poller.start_link(options)
        assert count_until_caught_up(200, 0) == 200 * 2000
        cpu = idle_cpu()
        {before, peak_memory() - before.memory, sample(), cpu}
      end)

    figure(
      "200 pollers, 400 MB: #{megabytes(peak)} at the peak; " <>
        "#{megabytes(later.memory - before.memory)}, #{later.sockets - before.sockets} sockets, " <>
        "#{later.threads - before.threads} more threads and #{cpu}% of a core when idle"
    )

    assert later.threads <= before.threads + 8
    # Each may hold all that it reads, once as fetched and once as records.
    assert peak < 200 * 2 * 2_000_000
    assert later.memory < before.memory + 200 * 500_000
    assert cpu < 3
  end

  test "10 MB records are read within the budget", %{cluster: cluster, servers: servers} do
    large = %{"max.request.size" => 11_000_000}
    configs = %{"max.message.bytes" => 11_000_000}
    options = [partitions: 4, value_size: 10_000_000, configs: configs, properties: large]
    topic = seeded_topic!(cluster, 60, options)

    {peak, later, cpu} =
      in_new_vm(fn ->
        before = sample()
        read(60, servers: servers, subscriptions: [topic])
        cpu = idle_cpu()
        {peak_memory() - before.memory, sample().memory - before.memory, cpu}
      end)

    figure(
      "10 MB records, 600 MB: #{megabytes(peak)} at the peak, " <>
        "#{megabytes(later)} and #{cpu}% of a core when idle"
    )

    # Each partition may have two records unacked.
    assert peak < @budget + 4 * 2 * 10_000_000
    assert later < @budget
    assert cpu < 1
  end

  test "a handler that is stuck for minutes keeps its partitions and costs nothing", context do
    %{cluster: cluster, servers: servers, group: group} = context
    topic = seeded_topic!(cluster, 400_000, partitions: 10, value_size: 1000)
    params = %{"session.timeout.ms" => 10_000, "max.poll.interval.ms" => 20_000}
    options = [servers: servers, subscriptions: [topic], group_id: group, consumer_params: params]

    {early, late, cpu} =
      in_new_vm(fn ->
        {before, caller} = {sample(), self()}
        await_release = fn -> if !Process.put(:was_stuck, true), do: get_stuck(caller) end
        count = start_counting(options, await_release)
        workers = for _ <- 1..10, do: receive(do: ({:stuck, worker} -> worker))
        Process.sleep(5000)
        early = sample().memory - before.memory
        cpu = cpu_percent(120_000)
        late = sample().memory - before.memory

        Enum.each(workers, &send(&1, :release))
        eventually(fn -> assert :counters.get(count, 1) == 400_000 end)
        refute_received {:unassigned, _partitions}
        {early, late, cpu}
      end)

    figure(
      "Stuck for 2 minutes before 400 MB: #{megabytes(early)} at first, " <>
        "#{megabytes(late)} at last, #{cpu}% of a core"
    )

    assert late < @budget + 10 * 1_000_000
    assert late < early + 5_000_000
    assert cpu < 1
  end

  defp drained?(producer) do
    {:ok, metrics} = Producer.metrics(producer)
    metrics["buffer-available-bytes"] == metrics["buffer-total-bytes"]
  end

  defp get_stuck(caller) do
    send(caller, {:stuck, self()})
    receive do: (:release -> :ok)
  end

  defp read(total, options) do
    count = start_counting(options, fn -> :ok end)
    eventually(fn -> assert :counters.get(count, 1) == total end, 200_000)
  end

  defp start_counting(options, work) do
    {caller, count} = {self(), :counters.new(1, [])}

    handler = fn
      {:records, records} ->
        work.()
        :counters.add(count, 1, length(records))

      notification ->
        send(caller, notification)
    end

    {:ok, _consumer} = Consumer.start_link([handler: handler] ++ options)
    count
  end

  defp count_until_caught_up(0, count), do: count

  defp count_until_caught_up(pollers, count) do
    receive do
      {_poller, {:records, records}} ->
        Poller.ack(records)
        count_until_caught_up(pollers, count + length(records))

      {_poller, :caught_up} ->
        count_until_caught_up(pollers - 1, count)
    end
  end

  # First the last commit goes out, and the processes hibernate.
  defp idle_cpu do
    Process.sleep(7000)
    cpu_percent(@idle_window)
  end
end
