defmodule KafkaClient.Test.Chaos.Faults do
  @moduledoc "Causes one fault, and returns a few words about it once it is healed."

  import KafkaClient.Test.Wait

  alias KafkaClient.Test.{Cluster, Java, Proxy}
  alias KafkaClient.Test.Chaos.{Board, Member, World}

  @offsets_topic "__consumer_offsets"

  def inflict(fault, world) do
    :rand.seed(:exsss, fault.seed)
    Process.sleep(fault.after)
    "#{fault.kind} (#{inflict(fault.kind, Enum.random(Cluster.brokers(world.cluster)), world)})"
  end

  @doc "Starts a broker that an outage left down, and waits until every replica is in sync."
  def restore(%{cluster: cluster} = world) do
    for id <- Cluster.brokers(cluster),
        not Cluster.running?(cluster, id),
        do: Cluster.start_broker(cluster, id)

    eventually(fn ->
      [@offsets_topic, "__transaction_state" | World.topics(world)]
      |> Enum.flat_map(&Java.Admin.describe_topic(cluster, &1))
      |> Enum.all?(&(length(&1.isr) == length(&1.replicas)))
    end)
  end

  defp inflict(:broker_kill, broker, world) do
    Cluster.kill_broker(world.cluster, broker)
    Cluster.start_broker(world.cluster, broker)
    "broker #{broker}"
  end

  defp inflict(:broker_freeze, broker, world) do
    Cluster.freeze_broker(world.cluster, broker)
    length = last()
    Cluster.thaw_broker(world.cluster, broker)
    "broker #{broker}, #{length} ms"
  end

  defp inflict(:rolling_restart, _broker, world) do
    brokers = Enum.shuffle(Cluster.brokers(world.cluster))

    for broker <- brokers do
      restore(world)
      Cluster.restart_broker(world.cluster, broker)
    end

    "brokers #{Enum.join(brokers, ", ")}"
  end

  # The broker stays down, so the clients owe progress as soon as its partitions have new leaders.
  defp inflict(:broker_outage, broker, world) do
    Cluster.kill_broker(world.cluster, broker)

    eventually(fn -> Enum.all?(World.partitions(world), &(broker not in &1.isr)) end)
    "broker #{broker}"
  end

  defp inflict(:leader_move, _broker, world) do
    moved = Enum.take_random(World.partitions(world), 3)

    for %{tp: tp, leader: leader} <- moved,
        do: Java.Admin.move_leader(world.cluster, tp, other(world, leader))

    Enum.map_join(moved, ", ", fn %{tp: {topic, partition}} -> "#{topic} #{partition}" end)
  end

  defp inflict(:coordinator_move, _broker, world) do
    for %{partition: partition, leader: leader} <-
          Java.Admin.describe_topic(world.cluster, @offsets_topic),
        do:
          Java.Admin.move_leader(world.cluster, {@offsets_topic, partition}, other(world, leader))

    "every group"
  end

  defp inflict(:partition_added, _broker, world) do
    total = Board.partitions(world.board) + 1
    Java.Admin.add_partitions(world.cluster, world.topic, total)
    Board.put_partitions(world.board, total)
    "#{total} in all"
  end

  defp inflict(:mid_frame_cut, broker, world) do
    direction = Enum.random([:request, :response])
    times = Enum.random(1..6)

    disturb(world, broker, fn proxy, scope ->
      hook = Proxy.cut_mid_frame(proxy, direction, :any, [times: times] ++ scope)
      fn -> Proxy.unhook(proxy, hook) end
    end)
  end

  defp inflict(kind, broker, world) when kind in [:silent_drop, :stall, :refusal] do
    disturb(world, broker, fn proxy, scope ->
      case kind do
        :silent_drop -> Proxy.blackhole(proxy, scope)
        :stall -> Proxy.stall(proxy, scope)
        :refusal -> with :ok <- Proxy.refuse(proxy, scope), do: Proxy.cut(proxy, scope)
      end

      fn -> Proxy.heal(proxy, scope) end
    end)
  end

  defp inflict(kind, _broker, world) when kind in [:member_kill, :processor_kill, :member_stop] do
    victims = for group <- world.groups, do: Enum.random(world.members[group])
    seed = :rand.export_seed()
    victims |> Task.async_stream(&Member.hit(&1, kind, seed), timeout: :infinity) |> Stream.run()
    "one in each group"
  end

  # Transactions are only read again: a reader that skipped the last of them would seem to be
  # stuck until Java wrote another. Pipelines do not take these requests.
  defp inflict(:seek, _broker, world) do
    for group <- Map.keys(world.members) do
      [back, forth] = Enum.take_random(0..(Board.partitions(world.board) - 1), 2)
      Board.put_seek(world.board, group, {world.topic, back}, -Enum.random(0..100))
      Board.put_seek(world.board, group, {world.topic, forth}, Enum.random(1..20))
      Board.put_seek(world.board, group, {world.transactions, 0}, -Enum.random(0..30))
    end

    "three partitions of each reader"
  end

  # Hits all clients or about half of them, on their way to one broker or to all.
  defp disturb(world, broker, begin) do
    count = Enum.random([length(world.proxies), div(length(world.proxies), 2)])
    broker = Enum.random([broker, :all])
    heals = for proxy <- Enum.take_random(world.proxies, count), do: begin.(proxy, broker: broker)
    length = last()
    Enum.each(heals, & &1.())
    "#{count} clients, broker #{broker}, #{length} ms"
  end

  # Some faults end before any timeout, and some outlast them all.
  defp last do
    length = Enum.random([Enum.random(200..1000), Enum.random(200..3500)])
    Process.sleep(length)
    length
  end

  defp other(world, broker), do: Enum.random(Cluster.brokers(world.cluster) -- [broker])
end
