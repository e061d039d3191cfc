defmodule KafkaClient.Consumer.Feed do
  @moduledoc false
  # A process's access to one partition's records, which it turns into terms on its own heap.
  #
  # The engine rings the poller when a partition has records. The ring is the right to take them,
  # and the poller passes it on as a feed that is `ready?`. Its holder takes until nothing is left,
  # which hands the right back. So one process takes at a time, and order holds.
  #
  # While telemetry watches deliveries, the poller takes, and passes the records on as `held`
  # parcels, which are still bytes.

  alias KafkaClient.Consumer.{Events, Poller}
  alias KafkaClient.Native

  @enforce_keys [:port, :topic, :partition, :binaries, :watched]
  defstruct [ready?: true, held: []] ++ @enforce_keys

  @type t :: %__MODULE__{
          port: Native.port_id(),
          topic: KafkaClient.topic(),
          partition: KafkaClient.partition(),
          binaries: :copied | :shared,
          watched: Events.watched(),
          ready?: boolean,
          held: [{parcel :: reference, count :: pos_integer, received_at :: integer}]
        }

  # More than any partition may have unacked.
  @all Bitwise.bsl(1, 48)

  @spec new(Native.port_id(), KafkaClient.topic_partition(), :copied | :shared) :: t
  def new(port, {topic, partition}, binaries) do
    %__MODULE__{
      port: port,
      topic: topic,
      partition: partition,
      binaries: binaries,
      watched: Events.watched()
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

  @spec held_count(t) :: non_neg_integer
  def held_count(feed), do: feed.held |> Enum.map(&elem(&1, 1)) |> Enum.sum()

  @doc "Whether no seek, revoke or stop has voided the feed's records."
  @spec open?(t) :: boolean
  def open?(feed), do: Native.open?(feed.port)

  @doc "Takes up to `most` of the records that are waiting, which may be none."
  @spec take(t, pos_integer | :infinity) :: {[Poller.kafka_record()], t}
  def take(feed, :infinity), do: take(feed, @all)

  def take(%{held: [_ | _]} = feed, most),
    do: if(open?(feed), do: unpack(watch(feed), most), else: {[], %{feed | held: []}})

  def take(%{ready?: true} = feed, most) do
    feed = watch(feed)
    if :delivery in feed.watched, do: {[], listen(feed)}, else: take_all(feed, most, [])
  end

  def take(feed, _most), do: {[], feed}

  @doc "Takes from one chunk, with its telemetry. For the poller, which has others to serve."
  @spec take_chunk(t, pos_integer | :infinity) :: {[Poller.kafka_record()], t}
  def take_chunk(feed, :infinity), do: take_chunk(feed, @all)

  def take_chunk(feed, most) do
    started = now()
    {next, _count, age, tuples} = from_port(feed, most, feed.binaries, [])
    received_at = now()
    records = records(tuples, [], feed, received_at)
    if :delivery in feed.watched, do: Events.delivered(records, age, started, received_at)
    {records, after_turn(feed, next)}
  end

  @doc "As `take_chunk/2`, for a reader. Returns the feed to send it, and the one to keep."
  @spec take_parcel(t) :: {t, t}
  def take_parcel(%{topic: topic, partition: partition} = feed) do
    started = now()

    case from_port(feed, @all, :parcel, []) do
      {next, _count, _age, []} ->
        {%{feed | ready?: false}, after_turn(feed, next)}

      {next, count, age, [{parcel, labels}]} ->
        received_at = now()

        labels
        |> Enum.reduce([], fn {offset, time}, metas ->
          [%{topic: topic, partition: partition, offset: offset, timestamp: time} | metas]
        end)
        |> Events.delivered(age, started, received_at)

        {%{feed | held: [{parcel, count, received_at}], ready?: false}, after_turn(feed, next)}
    end
  end

  @doc "Brings `watched` up to date."
  @spec watch(t) :: t
  def watch(feed), do: %{feed | watched: Events.watched()}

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
    {held, feed} = unpack(feed, @all)
    Enum.each(held, &Native.retry(feed.port, &1.offset))
    {Native.redeliver(feed.port, age), feed}
  end

  defp take_all(feed, most, tuples) do
    case from_port(feed, most, feed.binaries, tuples) do
      {:more, count, _age, tuples} when count < most ->
        take_all(feed, most - count, tuples)

      # A reader that acks before its next take need not wait for a ring, so it gets that chance.
      {:overloaded, _count, _age, []} ->
        {[], listen(feed)}

      {next, _count, _age, tuples} ->
        {records(tuples, [], feed, now()), %{feed | ready?: next != :wait}}
    end
  end

  # Only the parcel knows when it is empty: after a crash, `terminate/2` gets an outdated feed.
  defp unpack(%{held: [{parcel, left, received_at} | later]} = feed, most) when most > 0 do
    {next, count, _age, tuples} = native_take(parcel, most, feed.binaries, [])
    held = if next == :wait, do: later, else: [{parcel, left - count, received_at} | later]
    {more, feed} = unpack(%{feed | held: held}, most - count)
    {records(tuples, more, feed, received_at), feed}
  end

  defp unpack(feed, _most), do: {[], feed}

  defp from_port(feed, most, form, tail) do
    taken = native_take(feed.port, most, form, tail)

    with {:overloaded, count, _, _} when count > 0 <- taken,
         do: Events.flow(:pause, key(feed), :load)

    taken
  end

  defp native_take(source, most, form, tail) do
    with {:heavy, _, _, _} <- Native.take(source, most, form, tail),
         do: Native.take_heavy(source, most, form, tail)
  end

  defp after_turn(feed, :overloaded), do: listen(feed)
  defp after_turn(feed, next), do: %{feed | ready?: next == :more}

  defp listen(feed) do
    Native.listen(feed.port)
    %{feed | ready?: false}
  end

  defp now, do: System.monotonic_time()

  # The tuples come last first, and go in front of `records`.
  defp records(tuples, records, %{port: port, topic: topic, partition: partition}, now),
    do: records(tuples, records, port, topic, partition, now)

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
