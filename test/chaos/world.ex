defmodule KafkaClient.Test.Chaos.World do
  @moduledoc """
  Three brokers and the clients under test, each client behind a proxy of its own: two producers,
  groups of two members, and a poller without a group.

  Java writes transactions to a topic of their own, where one that a fault holds open does not
  delay the records by which recovery is timed. Every reader subscribes to both topics.
  """

  import KafkaClient.Test.Wait

  alias KafkaClient.Test.{Cluster, History, Java, Proxy}
  alias KafkaClient.Test.Chaos.{Board, Member, Settings, Transactor, Writer}
  alias KafkaClient.Test.Cluster.Distribution

  defstruct [:cluster, :timeouts, :history, :board, :groups, :members, :writers, :proxies] ++
              [topic: "plain", transactions: "transactions"]

  @first_partitions 6
  @writers ["patient", "hasty"]

  @readers [
    {"anonymous", :none, [Member.Poller]},
    {"eager", :eager, [Member.Consumer, Member.Poller]},
    {"cooperative", :cooperative, [Member.Consumer, Member.Poller]},
    {"kip848", :kip848, [Member.Consumer, Member.Poller]},
    {"broadway", :eager, [Member.Broadway, Member.Broadway]},
    {"gen_stage", :cooperative, [Member.GenStage, Member.GenStage]}
  ]

  @doc "The groups that cannot run here, each with what it needs."
  def left_out do
    needs = [
      {"kip848", "Kafka 4.0", Version.match?(Distribution.version(), ">= 4.0.0")},
      {"broadway", "Broadway", loads?(:broadway)},
      {"gen_stage", "GenStage", loads?(:gen_stage)}
    ]

    for {group, need, false} <- needs, do: {group, need}
  end

  @doc "Starts it all, linked to the caller, and waits until every member has its share."
  def start(timeouts) do
    {:ok, cluster} = Cluster.start_link(brokers: 3, properties: Settings.broker(timeouts))
    absent = Map.new(left_out())
    readers = Enum.reject(@readers, &is_map_key(absent, elem(&1, 0)))

    world = %__MODULE__{
      cluster: cluster,
      timeouts: timeouts,
      history: History.new(),
      board: Board.new(),
      groups: for({group, protocol, _styles} <- readers, protocol != :none, do: group)
    }

    Java.Admin.create_topic(cluster, world.topic, partitions: @first_partitions)
    Java.Admin.create_topic(cluster, world.transactions, partitions: 2)
    Board.put_partitions(world.board, @first_partitions)

    {members, member_proxies} = readers |> Enum.flat_map(&join(world, &1)) |> Enum.unzip()
    {writers, writer_proxies} = @writers |> Enum.map(&write(world, &1)) |> Enum.unzip()
    {:ok, transactor} = Transactor.start_link(world)
    Enum.each(world.groups, &await_shares(world, &1))

    %{
      world
      | members: Enum.group_by(members, &elem(&1, 0), &elem(&1, 1)),
        writers: writers ++ [transactor],
        proxies: writer_proxies ++ member_proxies
    }
  end

  @doc "Ends the proxies and brokers. The clients must have stopped."
  def stop(world) do
    Enum.each(world.proxies, &GenServer.stop/1)
    Cluster.stop(world.cluster)
  end

  def topics(world), do: [world.topic, world.transactions]

  @doc "Each partition of both topics, as `Java.Admin.describe_topic/3` gives it, with its `:tp`."
  def partitions(world) do
    for topic <- topics(world),
        partition <- Java.Admin.describe_topic(world.cluster, topic),
        do: Map.put(partition, :tp, {topic, partition.partition})
  end

  @doc "Each `{group, writer, tp}` by which the records of our producers travel."
  def routes(world) do
    for group <- Map.keys(world.members),
        writer <- @writers,
        partition <- 0..(Board.partitions(world.board) - 1),
        do: {group, writer, {world.topic, partition}}
  end

  defp loads?(library), do: match?({:ok, _started}, Application.ensure_all_started(library))

  defp join(world, {group, protocol, styles}) do
    options =
      [group_id: if(protocol != :none, do: group), subscriptions: topics(world)] ++
        Settings.reader(world.timeouts, protocol)

    for style <- styles do
      {member, proxy} = proxied(world, &Member.start_link(world, group, style, &1 ++ options))
      {{group, member}, proxy}
    end
  end

  defp write(world, name) do
    options = [producer_params: Settings.writer(world.timeouts, name)]
    proxied(world, &Writer.start_link(world, name, &1 ++ options))
  end

  defp proxied(world, start) do
    {:ok, proxy} = Proxy.start_link(cluster: world.cluster)
    {:ok, pid} = start.(servers: Proxy.servers(proxy))
    {pid, proxy}
  end

  defp await_shares(world, group) do
    eventually(fn ->
      match?(
        %{state: :stable, members: [%{assignment: [_ | _]}, %{assignment: [_ | _]}]},
        Java.Admin.describe_group(world.cluster, group)
      )
    end)
  end
end
