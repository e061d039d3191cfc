defmodule Bench.Broker do
  @moduledoc """
  The one broker of a run and its topics, which only the Java client creates, seeds and counts.

  The struct holds addresses alone, so another VM can use a broker that this one keeps.
  """

  alias Bench.{Data, Job}
  alias KafkaClient.Test.{Certificates, Cluster, Java, Proxy, Secured}

  @enforce_keys [:listeners, :ca_file, :os_pid, :directory, :version]
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          listeners: %{atom => String.t()},
          ca_file: Path.t(),
          os_pid: pos_integer,
          directory: Path.t(),
          version: String.t()
        }

  @delay_ms 20

  # Left to choose, the clients would not all pay for the same cipher.
  @cipher %{"ssl.cipher.suites" => "TLS_AES_128_GCM_SHA256"}

  @properties %{
    # Both producers of a pipeline must join the first generation, or it runs on one of them.
    "group.initial.rebalance.delay.ms" => 100,
    # Frees a deleted topic's pages before the kernel starts writing them out.
    "log.segment.delete.delay.ms" => 0,
    "log.initial.task.delay.ms" => 0,
    # A saturated machine must not get the broker fenced.
    "broker.session.timeout.ms" => 60_000
  }

  @doc "Starts a broker that lasts as long as the caller."
  @spec start() :: t
  def start do
    ca = Certificates.authority("ca")

    tls =
      Secured.tls_listener(Secured.broker_certificate(ca), host: "localhost", properties: @cipher)

    {:ok, cluster} =
      Cluster.start_link(jvm: :bench, properties: @properties, listeners: [tls: tls])

    {:ok, proxy} = Proxy.start_link(cluster: cluster)
    Proxy.delay(proxy, @delay_ms)

    # The first group request creates the offsets topic, which no contender should wait for.
    Java.Admin.describe_group(cluster, Job.unique_name())

    %__MODULE__{
      listeners: %{
        plain: hd(Cluster.servers(cluster)),
        tls: hd(Cluster.servers(cluster, :tls)),
        delayed: hd(Proxy.servers(proxy))
      },
      ca_file: ca.certificate,
      os_pid: Cluster.os_pid(cluster),
      directory: Cluster.data_directory(cluster),
      version: Cluster.Distribution.version()
    }
  end

  @spec save!(t, Path.t()) :: :ok
  def save!(broker, path), do: File.write!(path, :erlang.term_to_binary(broker))

  @spec attach!(Path.t()) :: t
  def attach!(path) do
    with {:ok, bytes} <- File.read(path),
         %__MODULE__{} = broker <- :erlang.binary_to_term(bytes),
         true <- File.exists?("/proc/#{broker.os_pid}") do
      broker
    else
      _ -> Mix.raise("#{path} names no running broker: start one with --keep #{path}")
    end
  end

  @doc "Writes the data to its topic, unless it is there already."
  @spec seed(t, Data.t()) :: :ok
  def seed(_broker, %Data{records: 0}), do: :ok

  def seed(broker, data) do
    topic = Data.topic(data)
    if create(broker, topic, data) == :created, do: fill(broker, topic, data)
    stored = count(broker, topic)
    if stored != data.records, do: Mix.raise("#{topic} holds #{stored} records: use a new broker")
    :ok
  end

  @doc """
  Reads a topic's files. Some machines drop idle pages from the cache, and then the contender that
  gets furthest into a backlog would be timed on the disk.
  """
  @spec warm(t, String.t()) :: :ok
  def warm(broker, topic) do
    files = Path.wildcard(Path.join(broker.directory, "#{topic}-*/*.log"))
    {_output, 0} = System.cmd("sh", ["-c", ~S(cat /dev/null "$@" >/dev/null), "sh" | files])
    :ok
  end

  @spec delete(t, Data.t()) :: term
  def delete(_broker, %Data{records: 0}), do: :ok
  def delete(broker, data), do: Java.Admin.delete_topic(target(broker), Data.topic(data))

  @doc "Calls `fun` with an empty topic, and deletes it afterwards."
  @spec with_topic(t, pos_integer, (String.t() -> result)) :: result when result: term
  def with_topic(broker, partitions, fun) do
    topic = Job.unique_name()
    Java.Admin.create_topic(target(broker), topic, partitions: partitions)

    try do
      fun.(topic)
    after
      Java.Admin.delete_topic(target(broker), topic)
    end
  end

  @spec count(t, String.t()) :: non_neg_integer
  def count(broker, topic),
    do: target(broker) |> Java.Admin.end_offsets(topic) |> Map.values() |> Enum.sum()

  @doc "Returns a function that writes one value to a partition, and waits for the broker."
  @spec writer(t, String.t()) :: (integer, binary -> term)
  def writer(broker, topic) do
    producer = Java.producer(target(broker))
    &Java.send_records(producer, topic, [&2], partition: &1)
  end

  defp create(broker, topic, data) do
    Java.Admin.create_topic(target(broker), topic, partitions: data.partitions)
    :created
  rescue
    error in RuntimeError ->
      if error.message =~ "TopicExistsException",
        do: :exists,
        else: reraise(error, __STACKTRACE__)
  end

  defp fill(broker, topic, data) do
    IO.puts(:stderr, "Seeding #{data.records} records of #{data.size} B")

    Java.seed(target(broker), topic, data.records,
      key_size: byte_size(Data.key()),
      value_size: data.size,
      payload: if(data.codec == :none, do: :text, else: :json),
      compression: data.codec,
      partition: data.only_partition,
      # As ids do, all but the first differ from record to record.
      headers: Data.headers(data, nil),
      properties: %{
        "batch.size" => data.batch_bytes,
        # Room for an open batch on each of thousands of partitions.
        "buffer.memory" => 512_000_000,
        "max.request.size" => 8_000_000
      }
    )

    # Otherwise the kernel writes the log out while contenders are being timed.
    {_output, 0} = System.cmd("sync", [])
  end

  defp target(broker), do: [broker.listeners.plain]
end
