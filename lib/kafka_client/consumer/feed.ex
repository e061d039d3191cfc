defmodule KafkaClient.Consumer.Feed do
  @moduledoc false
  # A process's access to one partition's records, which it turns into terms on its own heap.
  #
  # The engine rings the poller when a partition has records. The ring is the right to take them,
  # and the poller passes it on as a feed that is `ready?`. Its holder takes until nothing is left,
  # which hands the right back. So one process takes at a time, and order holds.
  #
  # While telemetry watches deliveries, the poller takes, and leaves the records with the port as
  # parcels, which are still bytes. A feed's `held` lists those that it has been told of, in the
  # port's order, so a reader must merge every feed of a port for as long as it reads that port.

  alias KafkaClient.Consumer.{Batch, Events, Poller, Topics}
  alias KafkaClient.Native

  @enforce_keys [:port, :topic, :partition, :binaries]
  defstruct [ready?: true, held: [], watched: []] ++ @enforce_keys

  @type t :: %__MODULE__{
          port: Native.port_id(),
          topic: KafkaClient.topic(),
          partition: KafkaClient.partition(),
          binaries: :copied | :shared,
          watched: Events.watched(),
          ready?: boolean,
          held: [{count :: pos_integer, received_at :: integer}]
        }

  # More than any partition may have unacked.
  @all Bitwise.bsl(1, 48)

  @spec new(Native.port_id(), KafkaClient.topic_partition(), :copied | :shared) :: t
  def new(port, {topic, partition}, binaries) do
    %__MODULE__{port: port, topic: Topics.share(topic), partition: partition, binaries: binaries}
  end

  @spec key(t) :: KafkaClient.topic_partition()
  def key(feed), do: {feed.topic, feed.partition}

  @doc "Takes in the poller's next feed for the same partition."
  @spec merge(t | nil, t) :: t
  def merge(old, new) do
    Events.compare(new.watched)
    if old && old.port == new.port, do: %{new | held: old.held ++ new.held}, else: new
  end

  @doc "Whether `take/2` is worth calling. If not, the poller sends a feed when it is."
  @spec pending?(t) :: boolean
  def pending?(feed), do: feed.ready? or feed.held != []

  @spec held_count(t) :: non_neg_integer
  def held_count(feed), do: feed.held |> Enum.map(&elem(&1, 0)) |> Enum.sum()

  @doc "Whether no seek, revoke or stop has voided the feed's records."
  @spec open?(t) :: boolean
  def open?(feed), do: Native.open?(feed.port)

  @doc "Takes up to `most` of the records that are waiting, which may be none."
  @spec take(t, pos_integer | :infinity) :: {Batch.t(), t}
  def take(feed, :infinity), do: take(feed, @all)

  def take(%{held: [_ | _]} = feed, most), do: unpack(watch(feed), most)

  def take(%{ready?: true} = feed, most) do
    feed = watch(feed)
    if :delivery in feed.watched, do: {%Batch{}, listen(feed)}, else: take_all(feed, most, now())
  end

  def take(feed, _most), do: {%Batch{}, feed}

  @doc "Takes one chunk, with its telemetry. For the poller, which has others to serve."
  @spec take_chunk(t) :: {Batch.t(), t}
  def take_chunk(feed) do
    started = now()
    {next, count, age, fields} = from_port(feed, @all, feed.binaries)
    received_at = now()
    batch = Batch.prepend(%Batch{}, fields, count, feed, received_at)

    if :delivery in Events.watched_closely(),
      do: Events.delivered(batch.records, count, {age, started, received_at})

    {batch, after_turn(feed, next)}
  end

  @doc "For the poller. Returns the feed to send to a reader, if any, and the one to keep."
  @spec pass(t) :: {t | nil, t}
  def pass(feed) do
    feed = %{feed | watched: Events.watched_closely()}

    cond do
      :delivery in feed.watched -> take_parcel(feed, now())
      open?(feed) -> {feed, %{feed | ready?: false}}
      # A seek has closed it while it waited for its turn.
      true -> {nil, %{feed | ready?: false}}
    end
  end

  @doc "Emits the event for the start of these records' processing, if it is watched."
  @spec started(t, Batch.t()) :: :ok
  def started(feed, batch),
    do: if(:processing in feed.watched, do: Events.started(batch), else: :ok)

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
    Enum.each(held.records, &Native.retry(feed.port, &1.offset))
    {Native.redeliver(feed.port, age), feed}
  end

  defp watch(feed), do: %{feed | watched: Events.watched()}

  defp take_parcel(feed, started) do
    case from_port(feed, @all, :parcel) do
      {next, 0, _age, _nothing} ->
        {nil, after_turn(feed, next)}

      {next, count, age, labels} ->
        received_at = now()
        Events.delivered({key(feed), labels}, count, {age, started, received_at})
        {%{feed | held: [{count, received_at}], ready?: false}, after_turn(feed, next)}
    end
  end

  defp take_all(feed, most, received_at) do
    {next, count, _age, fields} = from_port(feed, most, feed.binaries)

    {later, feed} =
      if next == :more and count < most,
        do: take_all(feed, most - count, received_at),
        else: {%Batch{}, after_read(feed, next, count)}

    {Batch.prepend(later, fields, count, feed, received_at), feed}
  end

  # Only the port knows when a parcel is empty: after a crash, `terminate/2` gets an outdated feed.
  defp unpack(%{held: [{left, received_at} | others]} = feed, most) when most > 0 do
    {next, count, _age, fields} = native_take(feed.port, :parcel, most, feed.binaries)
    held = if next == :wait, do: others, else: [{left - count, received_at} | others]
    {later, feed} = unpack(%{feed | held: held}, most - count)
    {Batch.prepend(later, fields, count, feed, received_at), feed}
  end

  defp unpack(feed, _most), do: {%Batch{}, feed}

  defp from_port(feed, most, form) do
    taken = native_take(feed.port, :queue, most, form)

    with {:overloaded, count, _, _} when count > 0 <- taken,
         do: Events.flow(:pause, key(feed), :load)

    taken
  end

  defp native_take(port, source, most, form) do
    with {:heavy, _, _, _} <- Native.take(port, source, most, form),
         do: Native.take_heavy(port, source, most, form)
  end

  # A reader that acks before its next take need not wait for a ring, so it gets that chance.
  defp after_read(feed, :overloaded, 0), do: listen(feed)
  defp after_read(feed, next, _count), do: %{feed | ready?: next != :wait}

  defp after_turn(feed, :overloaded), do: listen(feed)
  defp after_turn(feed, next), do: %{feed | ready?: next == :more}

  defp listen(feed) do
    Native.listen(feed.port)
    %{feed | ready?: false}
  end

  defp now, do: System.monotonic_time()
end
