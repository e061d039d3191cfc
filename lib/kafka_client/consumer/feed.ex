defmodule KafkaClient.Consumer.Feed do
  @moduledoc false
  # A process's access to one partition's records, which it turns into terms on its own heap.
  #
  # The engine rings the poller when a partition has records. The ring is the right to take them,
  # and the poller passes it on as a feed that is `ready?`. Its holder takes until nothing is left,
  # which hands the right back. So one process takes at a time, and order holds.
  #
  # While telemetry watches deliveries, the poller takes and passes the records on as `held`.

  alias KafkaClient.Consumer.{Events, Poller}
  alias KafkaClient.Native

  @enforce_keys [:port, :topic, :partition, :binaries, :watched, :watched_at]
  defstruct [ready?: true, held: []] ++ @enforce_keys

  @type t :: %__MODULE__{
          port: Native.port_id(),
          topic: KafkaClient.topic(),
          partition: KafkaClient.partition(),
          binaries: :copied | :shared,
          watched: Events.watched(),
          watched_at: integer,
          ready?: boolean,
          held: [Poller.kafka_record()]
        }

  # Asking telemetry for its handlers costs as much as some dozens of records, so a reader that
  # never runs dry asks only every so many milliseconds.
  @watch_interval 5

  # More than any partition may have unacked.
  @all Bitwise.bsl(1, 48)

  @spec new(Native.port_id(), KafkaClient.topic_partition(), :copied | :shared) :: t
  def new(port, {topic, partition}, binaries) do
    %__MODULE__{
      port: port,
      topic: topic,
      partition: partition,
      binaries: binaries,
      watched: Events.watched(),
      watched_at: System.monotonic_time(:millisecond)
    }
  end

  @spec key(t) :: KafkaClient.topic_partition()
  def key(feed), do: {feed.topic, feed.partition}

  @doc "Takes in the poller's next feed for the same partition."
  @spec merge(t | nil, t) :: t
  def merge(%{port: port} = old, %{port: port} = new), do: %{new | held: old.held ++ new.held}
  def merge(_closed, new), do: new

  @doc "Whether `take/2` is worth calling. If not, the poller sends a feed when it is."
  @spec pending?(t) :: boolean
  def pending?(feed), do: feed.ready? or feed.held != []

  @doc "Whether no seek, revoke or stop has voided the feed's records."
  @spec open?(t) :: boolean
  def open?(feed), do: Native.open?(feed.port)

  @doc "Takes up to `most` of the records that are waiting, which may be none."
  @spec take(t, pos_integer | :infinity) :: {[Poller.kafka_record()], t}
  def take(feed, :infinity), do: take(feed, @all)

  def take(%{held: [_ | _]} = feed, most) do
    {records, held} = if open?(feed), do: Enum.split(feed.held, most), else: {[], []}
    {records, %{watch(feed) | held: held}}
  end

  def take(%{ready?: true} = feed, most) do
    feed = watch(feed)
    if :delivery in feed.watched, do: {[], listen(feed)}, else: take_all(feed, most, [])
  end

  def take(feed, _most), do: {[], feed}

  @doc "Takes one chunk, with its telemetry. For the poller, which has other partitions to serve."
  @spec take_chunk(t) :: {[Poller.kafka_record()], t}
  def take_chunk(feed) do
    started = System.monotonic_time()
    {next, _count, age, tuples} = native_take(feed, @all, [])
    records = records(tuples, feed)

    if records != [] and :delivery in feed.watched do
      in_engine = System.convert_time_unit(age, :nanosecond, :native)
      Events.delivered(records, in_engine, System.monotonic_time() - started)
    end

    {records, if(next == :overloaded, do: listen(feed), else: %{feed | ready?: next == :more})}
  end

  @doc "Emits the event for the start of these records' processing, if it is watched."
  @spec started(t, [Poller.kafka_record()]) :: :ok
  def started(feed, records),
    do: if(:processing in feed.watched, do: Events.started(records), else: :ok)

  @doc "Acks every record of `record`'s port from its offset up to `last`."
  @spec ack(Poller.kafka_record(), KafkaClient.offset()) :: :ok
  def ack(%{port: port, offset: first} = record, last) do
    with :resumed <- Native.ack(port, first, last),
         do: Events.flow(:resume, {record[:topic], record[:partition]}, :load)
  end

  @doc """
  Has the records fetched again that have been unacked for `age` milliseconds, and returns their
  number. Held records are then fetched again too, so that they do not overtake the older ones.
  """
  @spec redeliver(t, non_neg_integer) :: {non_neg_integer, t}
  def redeliver(feed, age) do
    Enum.each(feed.held, &Native.retry(feed.port, &1.offset))
    {Native.redeliver(feed.port, age), %{feed | held: []}}
  end

  defp take_all(feed, most, tuples) do
    case native_take(feed, most, tuples) do
      {:more, count, _age, tuples} when count < most -> take_all(feed, most - count, tuples)
      # A reader that acks before its next take need not wait for a ring, so it gets that chance.
      {:overloaded, _count, _age, []} -> {[], listen(feed)}
      {next, _count, _age, tuples} -> {records(tuples, feed), %{feed | ready?: next != :wait}}
    end
  end

  defp native_take(%{port: port, binaries: binaries} = feed, most, tuples) do
    taken =
      with {:heavy, _, _, _} <- Native.take(port, most, binaries, tuples),
           do: Native.take_heavy(port, most, binaries, tuples)

    with {:overloaded, count, _, _} when count > 0 <- taken,
         do: Events.flow(:pause, key(feed), :load)

    taken
  end

  defp listen(feed) do
    Native.listen(feed.port)
    %{feed | ready?: false}
  end

  defp watch(feed) do
    now = System.monotonic_time(:millisecond)

    if now - feed.watched_at < @watch_interval,
      do: feed,
      else: %{feed | watched: Events.watched(), watched_at: now}
  end

  defp records(tuples, %{port: port, topic: topic, partition: partition}),
    do: records(tuples, [], port, topic, partition, System.monotonic_time())

  defp records([], records, _port, _topic, _partition, _now), do: records

  defp records([{offset, time, key, value, headers} | rest], records, port, topic, partition, now) do
    record = %{
      topic: topic,
      partition: partition,
      offset: offset,
      timestamp: time,
      headers: headers,
      key: key,
      value: value,
      received_at: now,
      port: port
    }

    records(rest, [record | records], port, topic, partition, now)
  end
end
