defmodule KafkaClient.Producer do
  @moduledoc """
  Writes records to Kafka. One producer can serve a whole node.

      children = [{KafkaClient.Producer, servers: ["localhost:9092"], name: MyApp.Producer}]
      Supervisor.start_link(children, strategy: :one_for_one)

      KafkaClient.Producer.send(MyApp.Producer, %{topic: "orders", key: "17", value: "paid"})

  By default a record counts as written once all replicas in sync have it, and retries neither
  duplicate nor reorder. [Producing](producing.md) has the details.
  """

  import Kernel, except: [send: 2]

  alias KafkaClient.{Client, Config, Options}
  alias KafkaClient.Producer.{Intake, Record, Server, SyncSend}

  @type kafka_record :: %{
          required(:topic) => KafkaClient.topic(),
          optional(:partition) => KafkaClient.partition() | nil,
          optional(:timestamp) => KafkaClient.timestamp() | nil,
          optional(:key) => binary | nil,
          optional(:value) => binary | nil,
          optional(:headers) =>
            [{String.t(), binary | nil}] | %{String.t() => binary | nil} | nil,
          optional(any) => any
        }

  # OTP 29 has a built-in type of this name, which cannot be redefined.
  unless :erl_internal.is_type(:record, 0) do
    @typedoc "Another name for `t:kafka_record/0`, before OTP 29."
    @type record :: kafka_record
  end

  @typedoc "The offset is -1 with `acks=0`."
  @type publish_result ::
          {:ok, KafkaClient.partition(), KafkaClient.offset() | -1, KafkaClient.timestamp()}
          | {:error, :timeout | String.t()}

  @type option ::
          {:servers, [String.t()]}
          | {:producer_params, KafkaClient.params()}
          | {:name, GenServer.name()}

  @schema [
    servers: [type: :any, required: true, doc: ~s(Brokers to start from, as `"host:port"`.)],
    producer_params: [type: :any, doc: "A map of Java's producer keys to their values."],
    name: [type: :name, doc: "A name for the process."]
  ]

  @doc "The producer bounds the time of its own stop, so its supervisor waits without limit."
  @spec child_spec([option]) :: Supervisor.child_spec()
  def child_spec(options), do: Client.child_spec(__MODULE__, options)

  @doc """
  Starts a producer, even with the brokers down. A wrong option raises `ArgumentError`.

  #{Options.docs(@schema)}
  """
  @spec start_link([option]) :: GenServer.on_start()
  def start_link(options) do
    %{name: name} = Options.validate!(options, @schema)
    Server.start_link(Config.new!(:producer, options), name)
  end

  @doc """
  Stops once every record has its result, which takes at most `delivery.timeout.ms`. A supervisor's
  shutdown does the same. If the producer is killed meanwhile, this exits.
  """
  @spec stop(GenServer.server(), timeout) :: :ok | {:error, :not_found}
  def stop(server, timeout \\ :infinity), do: Client.stop(server, timeout)

  @doc """
  Queues a record. A malformed one raises `ArgumentError`.

  After `:ok` the record gets exactly one result. It goes to the `:on_completion` function, which
  runs in the producer's process and should be quick. Without a function, a failure is logged.

  When the buffer is full, a send with a function is refused at once. One without waits for room,
  for up to `max.block.ms`.
  """
  @spec send(GenServer.server(), kafka_record, on_completion: (publish_result -> any) | nil) ::
          :ok | {:error, :buffer_size_exceeded}
  def send(server, record, options \\ []) do
    case Intake.append(server, Record.encode!(record), callback!(options)) do
      :closed -> exit({:noproc, {__MODULE__, :send, [server]}})
      result -> result
    end
  end

  @doc """
  Sends the records now, without lingering, and returns an enumerable of their results in the same
  order. If any record is malformed, it raises `ArgumentError` and sends none.

  A result is `{:ok, record}`, with `:partition`, `:offset` and `:timestamp` filled in, or
  `{:error, record, reason}`. The reason is that of `t:publish_result/0`, or
  `:buffer_size_exceeded`.

  Enumerate it once, in the calling process. If that takes longer than `timeout`, it emits the
  results that it has and exits with `:timeout`. The other records may still be written.
  """
  @spec sync_send(GenServer.server(), Enumerable.t(), timeout) :: Enumerable.t()
  def sync_send(server, records, timeout \\ 5000), do: SyncSend.run(server, records, timeout)

  @doc "A topic's partitions. It waits up to `max.block.ms` for a topic that does not exist."
  @spec partitions_for(GenServer.server(), KafkaClient.topic()) ::
          {:ok, [KafkaClient.partition()]} | {:error, String.t()}
  def partitions_for(server, topic) do
    Record.check_topic!(topic)

    with {:error, error} <- GenServer.call(server, {:partitions, topic}, :infinity),
         do: {:error, error.message}
  end

  @doc "Figures since the producer started, under the Java client's names."
  @spec metrics(GenServer.server()) :: {:ok, %{String.t() => float | nil}}
  def metrics(server), do: GenServer.call(server, :metrics, :infinity)

  defp callback!([]), do: nil
  defp callback!(on_completion: fun) when is_function(fun, 1) or fun == nil, do: fun

  defp callback!(options),
    do: Options.validate!(options, on_completion: [type: {:function, 1}]).on_completion
end
