defmodule KafkaClient.Test.Cluster.Layout do
  @moduledoc "A cluster's nodes and ports, and the settings and JVM arguments of each node."

  alias KafkaClient.Test.{Cache, OsProcess, Ports}
  alias KafkaClient.Test.Cluster.Distribution

  defstruct [
    :options,
    :directory,
    :brokers,
    :controller,
    :controller_port,
    :listeners,
    :zookeeper?
  ]

  @lone_controller 100

  @quick %{
    "auto.create.topics.enable" => false,
    "auto.leader.rebalance.enable" => false,
    "broker.heartbeat.interval.ms" => 500,
    "broker.session.timeout.ms" => 3000,
    "group.consumer.assignment.interval.ms" => 0,
    "group.consumer.heartbeat.interval.ms" => 200,
    "group.consumer.min.heartbeat.interval.ms" => 50,
    "group.consumer.min.session.timeout.ms" => 1000,
    "group.consumer.session.timeout.ms" => 10_000,
    "group.initial.rebalance.delay.ms" => 0,
    "group.min.session.timeout.ms" => 500,
    "log.cleaner.backoff.ms" => 250,
    "log.cleaner.dedupe.buffer.size" => 4_000_000,
    # Retention would delete records that a test gave an old timestamp.
    "log.retention.ms" => -1,
    "metadata.max.idle.interval.ms" => 0,
    "offsets.topic.num.partitions" => 3,
    "replica.fetch.backoff.ms" => 100,
    "transaction.state.log.min.isr" => 1,
    "transaction.state.log.num.partitions" => 1
  }

  @jvm_profiles %{
    test: ~w(-Xms96m -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC),
    bench: ~w(-Xms1g -Xmx1g -XX:+UseParallelGC)
  }

  @doc "Reserves the ports and the directory, which last as long as the caller."
  def new(options) do
    defaults = [brokers: 1, properties: %{}, racks: [], listeners: [], jvm: :test, jvm_args: []]
    options = Map.new(Keyword.validate!(options, [version: Distribution.version()] ++ defaults))
    brokers = Enum.to_list(1..options.brokers)
    # KRaft before 3.0 was a preview, without idempotence, transactions or reassignment.
    zookeeper? = Version.match?(options.version, "< 3.0.0")

    %__MODULE__{
      options: options,
      directory: OsProcess.scratch_directory(),
      brokers: brokers,
      zookeeper?: zookeeper?,
      controller: if(brokers == [1] and not zookeeper?, do: 1, else: @lone_controller),
      controller_port: Ports.reserve(),
      listeners:
        for {name, listener} <- [{:plaintext, []} | options.listeners], into: %{} do
          {name, listener(listener, brokers)}
        end
    }
  end

  @doc "The ids of all nodes, the controller first."
  def nodes(layout), do: Enum.uniq([layout.controller | layout.brokers])

  @doc "Writes every node's settings and formats its storage."
  def write(layout) do
    cluster_id = Distribution.cluster_id()

    for id <- nodes(layout) do
      lines = for {key, value} <- properties(layout, id), do: "#{key}=#{value}\n"
      File.write!(path(layout, id, "properties"), lines)

      unless layout.zookeeper?,
        do: Distribution.format(layout.options.version, path(layout, id, "data"), cluster_id, id)
    end
  end

  @doc "The JVM flags of `:test`, which spare the CPU, or of `:bench`."
  def jvm_profile(name), do: ["-XX:-UsePerfData" | Map.fetch!(@jvm_profiles, name)]

  @doc "The arguments of `java` that run a node."
  def java_args(%{options: options} = layout, id) do
    archive = Cache.path(Distribution.class_archive(options.version))

    Enum.concat([
      jvm_profile(options.jvm),
      if(File.exists?(archive), do: ["-XX:SharedArchiveFile=#{archive}"], else: []),
      ["-Djava.io.tmpdir=#{layout.directory}"],
      ["-Dorg.slf4j.simpleLogger.defaultLogLevel=#{System.get_env("KAFKA_LOG", "warn")}"],
      ["-Dorg.slf4j.simpleLogger.showDateTime=true"],
      options.jvm_args,
      ["-cp", Distribution.class_path(options.version)],
      [main_class(layout, id), path(layout, id, "properties")]
    ])
  end

  @doc "The path of a node's `\"properties\"`, `\"data\"` or `\"log\"`."
  def path(layout, id, kind), do: Path.join(layout.directory, "#{id}.#{kind}")

  defp main_class(%{zookeeper?: true}, @lone_controller),
    do: "org.apache.zookeeper.server.ZooKeeperServerMain"

  defp main_class(_layout, _id), do: "kafka.Kafka"

  defp listener(options, brokers) do
    defaults = [protocol: "PLAINTEXT", host: "127.0.0.1", proxy: false, properties: %{}]
    listener = Map.new(Keyword.validate!(options, defaults))
    ports = Map.new(brokers, &{&1, Ports.reserve()})
    advertised = if listener.proxy, do: Map.new(brokers, &{&1, Ports.reserve()}), else: ports
    Map.merge(listener, %{ports: ports, advertised: advertised})
  end

  defp properties(%{zookeeper?: true} = layout, @lone_controller = id) do
    [
      clientPortAddress: "127.0.0.1",
      clientPort: layout.controller_port,
      dataDir: path(layout, id, "data"),
      tickTime: 500,
      maxSessionTimeout: 60_000,
      "admin.enableServer": false
    ]
  end

  defp properties(layout, id) do
    replicas = min(length(layout.brokers), 3)

    [
      @quick,
      %{
        "log.dirs" => path(layout, id, "data"),
        "default.replication.factor" => replicas,
        "offsets.topic.replication.factor" => replicas,
        "transaction.state.log.replication.factor" => replicas
      },
      quorum(layout, id),
      network(layout, id),
      rack(Enum.at(layout.options.racks, id - 1)),
      listener_properties(layout),
      layout.options.properties
    ]
    |> Enum.concat()
    |> Map.new()
  end

  defp quorum(%{zookeeper?: true} = layout, id) do
    session = Map.merge(@quick, layout.options.properties)["broker.session.timeout.ms"]

    %{
      "broker.id" => id,
      "zookeeper.connect" => "127.0.0.1:#{layout.controller_port}",
      "zookeeper.connection.timeout.ms" => 60_000,
      "zookeeper.session.timeout.ms" => session
    }
  end

  defp quorum(layout, id) do
    roles =
      for {role, true} <- [broker: id in layout.brokers, controller: id == layout.controller],
          do: role

    %{
      "node.id" => id,
      "process.roles" => Enum.join(roles, ","),
      "controller.quorum.voters" => "#{layout.controller}@127.0.0.1:#{layout.controller_port}",
      "controller.listener.names" => "CONTROLLER"
    }
  end

  defp network(layout, id) do
    served = if id in layout.brokers, do: layout.listeners, else: []

    control =
      for ^id <- [layout.controller], do: "CONTROLLER://127.0.0.1:#{layout.controller_port}"

    bound = for {name, l} <- served, do: "#{upcase(name)}://127.0.0.1:#{l.ports[id]}"
    advertised = for {name, l} <- served, do: "#{upcase(name)}://#{l.host}:#{l.advertised[id]}"
    protocols = for {name, l} <- layout.listeners, do: "#{upcase(name)}:#{l.protocol}"

    lists = %{
      "listeners" => bound ++ control,
      "advertised.listeners" => advertised,
      "listener.security.protocol.map" => ["CONTROLLER:PLAINTEXT" | protocols]
    }

    for {key, [_ | _] = list} <- lists, do: {key, Enum.join(list, ",")}
  end

  defp rack(nil), do: []

  defp rack(rack) do
    selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
    [{"broker.rack", rack}, {"replica.selector.class", selector}]
  end

  defp listener_properties(layout) do
    for {name, listener} <- layout.listeners, {key, value} <- listener.properties do
      {"listener.name.#{name}.#{key}", value}
    end
  end

  defp upcase(name), do: name |> Atom.to_string() |> String.upcase()
end
