defmodule KafkaClient.Consumer.Poller do
  @schema KafkaClient.Consumer.Settings.schema(
            processor: [
              type: :pid,
              required: true,
              doc: "The process that gets `{poller_pid, notification}`."
            ],
            delivery: [
              type: {:in, [:records, :batches]},
              default: :records,
              doc: "With `:batches`, records arrive as `{:records, list}`, one partition each."
            ]
          )

  @moduledoc """
  Reads from Kafka and sends each record to a process as a message.

      {:ok, poller} =
        KafkaClient.Consumer.Poller.start_link(
          processor: self(),
          servers: ["localhost:9092"],
          group_id: "billing",
          subscriptions: ["orders"]
        )

      receive do
        {^poller, {:record, record}} ->
          IO.inspect(record.value)
          KafkaClient.Consumer.Poller.ack(record)
      end

  Ack every record once you are done with it. Acks decide what is committed, and they keep a slow
  partition from filling your mailbox. [Consuming](consuming.md) explains both.

  The poller starts even if the brokers are down, and keeps trying. It stops when its processor
  does, with the same reason. An error that it cannot outlast is its exit reason, as a
  `KafkaClient.Error`.

  `pause/2`, `resume/2`, `seek/3`, `commit/1`, `subscribe/2` and `stats/1` also take a
  `KafkaClient.Consumer` or a stage, and may be called from inside its handler.

  ## Options

  #{KafkaClient.Options.docs(@schema)}
  """

  alias KafkaClient.{Client, Error}
  alias KafkaClient.Consumer.{Batch, Events, Feed, Runs, Settings, Subscriptions}
  alias KafkaClient.Consumer.Poller.Server

  require Runs

  @type option ::
          {:processor, pid}
          | {:servers, [String.t()]}
          | {:subscriptions, [subscription]}
          | {:group_id, String.t() | nil}
          | {:consumer_params, KafkaClient.params()}
          | {:name, GenServer.name()}
          | {:delivery, :records | :batches}
          | {:binaries, :copied | :shared}
          | {:commit_interval | :poll_duration | :stuck_after, pos_integer}
          | {:max_unacked_records | :max_unacked_bytes | :max_buffered_bytes, pos_integer}
          | {:drain, non_neg_integer}

  @typedoc """
  A topic, some of its partitions, or every topic that a `Regex` matches. In a group only the topic
  counts, since the group decides on partitions and its commits on positions.
  """
  @type subscription ::
          KafkaClient.topic()
          | KafkaClient.topic_partition()
          | {KafkaClient.topic(), KafkaClient.partition() | :all, subscription_position}
          | Regex.t()

  @typedoc """
  Where to start. A timestamp means the first record at or after it, or else the end of the log.
  `nil` leaves it to `auto.offset.reset`.
  """
  @type subscription_position ::
          KafkaClient.offset()
          | {:offset, KafkaClient.offset()}
          | {:timestamp, KafkaClient.timestamp()}
          | :earliest
          | :latest
          | nil

  @typedoc """
  `:received_at` is in native monotonic time. `:port` is opaque; `ack/1` needs it and `:offset`
  unchanged. You may add keys and change the others.
  """
  @type kafka_record :: %{
          optional(atom) => any,
          topic: KafkaClient.topic(),
          partition: KafkaClient.partition(),
          offset: KafkaClient.offset(),
          timestamp: KafkaClient.timestamp(),
          headers: [{binary, binary | nil}],
          key: binary | nil,
          value: binary | nil,
          received_at: integer,
          port: term
        }

  # OTP 29 has a built-in type of this name, which cannot be redefined.
  unless :erl_internal.is_type(:record, 0) do
    @typedoc "Another name for `t:kafka_record/0`, before OTP 29."
    @type record :: kafka_record
  end

  @typedoc """
  | Notification | When |
  |---|---|
  | `{:assigned, partitions}` | Before any record of them. In a group, after every rebalance, with what was added. |
  | `{:record, record}` | In offset order within a partition. |
  | `{:unassigned, partitions}` | Revoked or lost. No record of them follows. |
  | `:caught_up` | Without a group, once: all that existed at the start is acked. |
  | `{:records, records}` | Only with `delivery: :batches`. |
  | `{:revoking, partitions}` | Only with `:drain` above 0: delivery has stopped, and acks still count. |
  """
  @type notification ::
          {:assigned | :revoking | :unassigned, [KafkaClient.topic_partition()]}
          | {:record, kafka_record}
          | {:records, [kafka_record, ...]}
          | :caught_up

  @typedoc """
  `:position` is the next offset to deliver, and `:lag` its distance from `:end_offset`. A figure
  that is not known yet is `nil`. `:paused?` covers both `pause/2` and too many unacked records.
  """
  @type stats :: %{
          position: KafkaClient.offset() | nil,
          committed: KafkaClient.offset() | nil,
          end_offset: KafkaClient.offset() | nil,
          lag: non_neg_integer | nil,
          unacked: non_neg_integer,
          paused?: boolean
        }

  defguardp is_record_id(port, offset) when is_integer(port) and port >= 0 and is_integer(offset)

  @doc false
  @spec schema() :: KafkaClient.Options.schema()
  def schema, do: @schema

  @doc "The poller bounds the time of its own stop, so its supervisor waits without limit."
  @spec child_spec([option]) :: Supervisor.child_spec()
  def child_spec(options), do: Client.child_spec(__MODULE__, options)

  @doc "Starts a poller. A wrong option raises `ArgumentError`."
  @spec start_link([option]) :: GenServer.on_start()
  def start_link(options) do
    settings = Settings.new!(options, @schema)
    GenServer.start_link(Server, settings, Server.process_options(settings.name))
  end

  @doc "Commits what is acked, leaves the group and stops, within 5 seconds."
  @spec stop(GenServer.server(), timeout) :: :ok | {:error, :not_found}
  def stop(server, timeout \\ :infinity), do: Client.stop(server, timeout)

  @doc """
  Marks records as done.

  Any process on this node may ack, in any order, and a list may mix partitions and pollers. It
  never waits. An ack that is repeated, or late for a revoke, seek or stop, does nothing.
  """
  @spec ack(kafka_record | [kafka_record]) :: :ok
  def ack(records)
  def ack([]), do: :ok

  def ack([%{port: port, offset: offset} = first | rest]) when is_record_id(port, offset) do
    {last, rest} = run_end(rest, port, offset)
    Feed.ack(first, last)
    ack(rest)
  end

  def ack(%{port: port, offset: offset} = record) when is_record_id(port, offset),
    do: Feed.ack(record, offset)

  def ack([other | _]), do: not_a_record!(other)
  def ack(other), do: not_a_record!(other)

  @doc "Emits the telemetry event that ends a record's time in the queue."
  @spec started_processing(kafka_record) :: :ok
  def started_processing(record), do: Events.started(Batch.of(record))

  @doc "The `:topic`, `:partition`, `:offset` and `:timestamp` of a record."
  @spec telemetry_meta(kafka_record) :: map
  defdelegate telemetry_meta(record), to: Events, as: :meta

  @doc """
  Holds back the records of these partitions until `resume/2`, or until they are unassigned.

  If some of them are not assigned, the others are paused and the result is an error.
  """
  @spec pause(GenServer.server(), [KafkaClient.topic_partition()]) :: :ok | {:error, Error.t()}
  def pause(server, partitions), do: set_flow(server, partitions, :pause)

  @doc "Undoes `pause/2`. A partition with too many unacked records still waits for its acks."
  @spec resume(GenServer.server(), [KafkaClient.topic_partition()]) :: :ok | {:error, Error.t()}
  def resume(server, partitions), do: set_flow(server, partitions, :resume)

  @doc """
  Goes on reading a partition from another position. In a group, the commit follows.

  No earlier record is sent after this returns. Your mailbox may still hold some, and their acks
  do nothing.
  """
  @spec seek(GenServer.server(), KafkaClient.topic_partition(), subscription_position) ::
          :ok | {:error, Error.t()}
  def seek(server, partition, position) do
    request = {:seek, Subscriptions.partition!(partition), Subscriptions.position!(position)}
    Server.call(server, request)
  end

  @doc "Commits what is acked and waits for the result. Without a group it does nothing."
  @spec commit(GenServer.server()) :: :ok | {:error, Error.t()}
  def commit(server), do: Server.call(server, :commit)

  @doc "Replaces the subscriptions. Partitions that stay subscribed keep their positions."
  @spec subscribe(GenServer.server(), [subscription]) :: :ok | {:error, Error.t()}
  def subscribe(server, subscriptions),
    do: Server.call(server, {:subscribe, Subscriptions.new!(subscriptions)})

  @doc "After `{:revoking, partitions}`, gives them up without waiting for the remaining acks."
  @spec release(GenServer.server(), [KafkaClient.topic_partition()]) :: :ok
  def release(server, partitions),
    do: Server.call(server, {:release, Subscriptions.partitions!(partitions)})

  @doc "The state of each assigned partition. It makes no network call."
  @spec stats(GenServer.server()) :: %{KafkaClient.topic_partition() => stats}
  def stats(server) do
    for {key, position, committed, end_offset, lag, unacked, paused?} <-
          Server.call(server, :stats),
        into: %{} do
      offsets = %{position: position, committed: committed, end_offset: end_offset}
      {key, Map.merge(offsets, %{lag: lag, unacked: unacked, paused?: paused?})}
    end
  end

  defp set_flow(server, partitions, change) do
    partitions = Subscriptions.partitions!(partitions)

    with :ok <- Server.call(server, {:set_paused, partitions, change == :pause}),
         do: Enum.each(partitions, &Events.flow(change, &1, :call))
  end

  Runs.define_run_end(%{port: port, offset: offset})

  @spec not_a_record!(term) :: no_return
  defp not_a_record!(other) do
    raise ArgumentError,
          "expected a record with its :port and :offset, or a list of them, got: #{inspect(other)}"
  end
end
