defmodule KafkaClient.Test.Cluster.Distribution do
  @moduledoc "One version of Apache Kafka: its jars, and what makes it start quickly."

  alias KafkaClient.Test.{Cache, OsProcess}

  @pom Path.join(__DIR__, "pom.xml")
  @copy_jars "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

  @doc "The newest version that the tests know. The Java client always comes from it."
  def newest, do: "4.4.0"

  @doc "The version under test."
  def version do
    case String.trim(System.get_env("KAFKA_VERSION", "")) do
      "" -> newest()
      version -> version
    end
  end

  @doc "The class path, downloaded on first use."
  def class_path(version) do
    directory =
      Cache.fetch("kafka/#{version}/jars", fn directory ->
        IO.puts(:stderr, "Fetching Apache Kafka #{version} with Maven (about 60 MB, once)")
        args = ["-Dkafka.version=#{version}", "-DoutputDirectory=#{directory}", @copy_jars]
        OsProcess.run!("mvn", ["--batch-mode", "--file", @pom | args])
      end)

    directory |> File.ls!() |> Enum.sort() |> Enum.map_join(":", &Path.join(directory, &1))
  end

  @doc "The cache entry for the JVM's archive of a broker's loaded classes."
  def class_archive(version), do: "kafka/#{version}/broker.jsa"

  @doc "Formats a node's storage. Copying a template saves starting a JVM for each node."
  def format(version, directory, cluster_id, node_id) do
    File.cp_r!(storage_template(version), directory)
    identity = "version=1\ncluster.id=#{cluster_id}\nnode.id=#{node_id}\n"
    File.write!(Path.join(directory, "meta.properties"), identity)
  end

  @doc "A new cluster id."
  def cluster_id, do: Base.url_encode64(<<0, :rand.bytes(15)::binary>>, padding: false)

  defp storage_template(version) do
    Cache.fetch("kafka/#{version}/storage", fn directory ->
      file = Path.join(OsProcess.scratch_directory(), "format.properties")

      # The tool wants addresses, but neither opens nor stores them.
      File.write!(file, """
      process.roles=broker,controller
      node.id=1
      controller.quorum.voters=1@127.0.0.1:2
      controller.listener.names=CONTROLLER
      listeners=PLAINTEXT://127.0.0.1:1,CONTROLLER://127.0.0.1:2
      listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      log.dirs=#{directory}
      """)

      tool = ["kafka.tools.StorageTool", "format", "--config", file, "--cluster-id", cluster_id()]
      OsProcess.run!("java", ["-cp", class_path(version) | tool])
    end)
  end
end
