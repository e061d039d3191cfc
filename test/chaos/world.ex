defmodule KafkaClient.Test.Chaos.World do
  @moduledoc """
  Three brokers and the clients under test, each client behind a proxy of its own: two producers,
  two members of each kind of group, and a poller without a group.
  """

  alias KafkaClient.Test.{Cluster, History, Java, Proxy}
  alias KafkaClient.Test.Chaos.{Member, Writer}
  alias KafkaClient.Test.Cluster.Distribution

  defstruct [:cluster, :topic, :history, :board, :groups, :members, :writers, :proxies]

  @first_partitions 6

  @broker %{
    "min.insync.replicas" => 2,
    "broker.session.timeout.ms" => 2000,
    "broker.heartbeat.interval.ms" => 250,
    "group.consumer.session.timeout.ms" => 2000,
    # A broker that came back must lead again, or its next fault would hit nothing.
    "auto.leader.rebalance.enable" => true,
    "leader.imbalance.check.interval.seconds" => 2
  }

  # No client can recover sooner than it can tell silence from slowness. docs/guarantees.md lists
  # these.
  @client %{
    "request.timeout.ms" => 1500,
    "socket.connection.setup.timeout.ms" => 1000,
    "socket.connection.setup.timeout.max.ms" => 1500,
    "metadata.max.age.ms" => 3000
  }
  @classic %{"session.timeout.ms" => 2000, "heartbeat.interval.ms" => 200}

  @groups %{
    "eager" => @classic,
    "cooperative" => Map.put(@classic, "partition.assignment.strategy", "cooperative-sticky"),
    "kip848" => %{"group.protocol" => "consumer"}
  }

  # The second gives up on records during the longer faults, and must go on cleanly afterwards.
  @writers %{
    "patient" => %{"compression.type" => "lz4"},
    "hasty" => %{"delivery.timeout.ms" => 2000}
  }

  @anonymous "anonymous"

  @doc "Starts it all, linked to the caller."
  def start do
    {:ok, cluster} = Cluster.start_link(brokers: 3, properties: @broker)
    kip848? = Version.match?(Distribution.version(), ">= 4.0.0")

    world = %__MODULE__{
      cluster: cluster,
      topic: "chaos",
      history: History.new(),
      board: :ets.new(__MODULE__, [:public]),
      groups: Map.keys(@groups) -- if(kip848?, do: [], else: ["kip848"])
    }

    Java.Admin.create_topic(cluster, world.topic, partitions: @first_partitions)
    put_partitions(world, @first_partitions)

    readers =
      for {group, style} <- [{@anonymous, :poller} | pairs(world.groups)] do
        group_id = if group != @anonymous, do: group
        params = Map.merge(@client, Map.get(@groups, group, %{}))
        options = [group_id: group_id, consumer_params: params]
        {group, proxied(world, &Member.start_link(world, {group, style}, &1 ++ options))}
      end

    writers =
      for {name, params} <- @writers do
        options = [producer_params: Map.merge(@client, params)]
        proxied(world, &Writer.start_link(world, name, &1 ++ options))
      end

    %{
      world
      | members: Enum.group_by(readers, &elem(&1, 0), fn {_group, {pid, _proxy}} -> pid end),
        writers: Enum.map(writers, &elem(&1, 0)),
        proxies: for({_pid, proxy} <- writers ++ Enum.map(readers, &elem(&1, 1)), do: proxy)
    }
  end

  def partitions(world), do: :ets.lookup_element(world.board, :partitions, 2)
  def put_partitions(world, total), do: :ets.insert(world.board, {:partitions, total})

  @doc "Notes how far a group has read each writer's records."
  def mark(world, group, records) do
    for %{partition: partition, offset: offset, value: value} <- records do
      {writer, sent_at} = Writer.origin(value)
      :ets.insert(world.board, {{group, writer, partition}, sent_at, offset})
    end
  end

  @doc "Each `{group, writer, partition}` by which nothing has come that was sent since `time`."
  def laggards(world, time) do
    for group <- Map.keys(world.members),
        writer <- Map.keys(@writers),
        partition <- 0..(partitions(world) - 1),
        route = {group, writer, partition},
        not match?([{_, sent_at, _}] when sent_at >= time, :ets.lookup(world.board, route)),
        do: route
  end

  @doc "Whether every group has been given the last record before each of these end offsets."
  def read_to?(world, ends) do
    Enum.all?(
      for group <- Map.keys(world.members), {{_topic, partition}, offset} <- ends do
        [offset - 1] in :ets.match(world.board, {{group, :_, partition}, :_, :"$1"})
      end
    )
  end

  @doc "Notes an anomaly that the history cannot show."
  def complain(world, kind, details),
    do: :ets.insert(world.board, {{:anomaly, make_ref()}, {kind, details}})

  def complaints(world),
    do: for([anomaly] <- :ets.match(world.board, {{:anomaly, :_}, :"$1"}), do: anomaly)

  defp pairs(groups), do: for(group <- groups, style <- [:consumer, :poller], do: {group, style})

  defp proxied(world, start) do
    {:ok, proxy} = Proxy.start_link(cluster: world.cluster)
    {:ok, pid} = start.(servers: Proxy.servers(proxy))
    {pid, proxy}
  end
end
