defmodule KafkaClient.Test.Java do
  @moduledoc """
  The real Java client, as an independent writer, reader and group member.

  A `target` is a cluster or a list of `"host:port"`. Every call that takes one also takes
  `properties:`, a map of Java client settings. A call that fails raises, with Java's exception.
  """

  alias KafkaClient.Test.Java.Bridge

  @doc """
  Writes records and returns a `%{partition:, offset:, timestamp:}` for each.

  A record is a value, or a map with any of `:key`, `:value`, `:headers`, `:timestamp` and
  `:partition`. The records of one call share batches as far as `batch.size` allows.
  Options: `:partition` for records that name none, and `:compression`.
  """
  def produce(target, topic, records, options \\ []) do
    {send_options, options} = Keyword.split(options, [:partition])
    with_producer(target, options, &send_records(&1, topic, records, send_options))
  end

  @doc """
  Writes `count` records made inside the JVM. Record `n` goes to partition `rem(n, partitions)`.

  | Option | Meaning |
  |---|---|
  | `:first` | The first `n`, by default 0 |
  | `:partition` | Send all to this partition |
  | `:value_size` | Fill each value to this many bytes. Without it, the value is `n` in decimal |
  | `:payload` | `:text` (default) is `n`, a space and random letters; `:json` compresses like JSON |
  | `:key_size` | The key is `n`, zero-padded to this many bytes. Without it, the key is null |
  | `:headers` | Given to every record. A `nil` value stands for its key |
  | `:compression` | `:gzip`, `:snappy`, `:lz4` or `:zstd` |
  """
  def seed(target, topic, count, options \\ []) do
    shape = [first: 0, partition: nil, value_size: 0, payload: :text, key_size: 0, headers: []]
    {given, options} = Keyword.split(options, Keyword.keys(shape))
    arguments = [topic: topic, count: count] ++ Keyword.merge(shape, given)
    with_producer(target, options, &Bridge.call(:seed, [handle: &1] ++ arguments))
  end

  @doc "Opens a producer, until `close/1` or the caller's end. Options: `:compression`, `:transactional_id`."
  def producer(target, options \\ []) do
    {settings, options} = Keyword.split(options, [:compression, :transactional_id])

    defaults = %{
      "batch.size" => 65_536,
      "compression.type" => settings[:compression],
      "transactional.id" => settings[:transactional_id],
      # Every call ends with a flush, so this only keeps a call's records together.
      "linger.ms" => 5000
    }

    Bridge.open(:producer, Bridge.arguments(target, options, [], defaults))
  end

  @doc "Like `produce/4`, on an open producer."
  def send_records(producer, topic, records, options \\ []) do
    blank = %{key: nil, value: nil, headers: [], timestamp: nil, partition: options[:partition]}

    records =
      for record <- records,
          do: Map.merge(blank, if(is_map(record), do: record, else: %{value: record}))

    Bridge.call(:send, handle: producer, topic: topic, records: records)
  end

  @doc "Begins a transaction."
  def begin(producer), do: Bridge.call(:begin, handle: producer)

  @doc "Commits the transaction. Its marker reaches the log shortly after this returns."
  def commit(producer), do: Bridge.call(:commit, handle: producer)

  @doc "Aborts the transaction. Its marker reaches the log shortly after this returns."
  def abort(producer), do: Bridge.call(:abort, handle: producer)

  @doc """
  Reads a topic, or one `:partition`, to its end, in order of partition and offset. Each record has
  `:topic`, `:partition`, `:offset`, `:timestamp`, `:key`, `:value` and `:headers`.
  `:isolation` is `:read_committed` unless given.
  """
  def read(target, topic, options \\ []) do
    {isolation, options} = Keyword.pop(options, :isolation, :read_committed)

    arguments =
      Bridge.arguments(target, options, [partition: nil], %{"isolation.level" => isolation})

    Bridge.call(:read, [topic: topic] ++ arguments)
  end

  @doc """
  Joins a group, until `close/1` or the caller's end. The caller gets `{member, event}`, where the
  event is `{:assigned, partitions}`, `{:unassigned, partitions}`, `{:records, records}` or
  `{:error, text}`. It starts at the earliest offset and commits what it has reported.
  """
  def member(target, group, topics, options \\ []) do
    defaults = %{
      "group.id" => group,
      "auto.offset.reset" => "earliest",
      "auto.commit.interval.ms" => 100
    }

    Bridge.open(:member, [topics: topics] ++ Bridge.arguments(target, options, [], defaults))
  end

  @doc "The partitions that a member owns now, sorted."
  def assignment(member), do: Enum.sort(Bridge.call(:assignment, handle: member))

  @doc "Closes a producer, or has a member commit and leave."
  def close(handle), do: Bridge.call(:close, handle: handle)

  defp with_producer(target, options, fun) do
    producer = producer(target, options)

    try do
      fun.(producer)
    after
      close(producer)
    end
  end
end
