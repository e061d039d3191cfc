defmodule KafkaClient.Consumer.Batch do
  @moduledoc false
  # Records of one partition in offset order, with the facts that it would take a walk to find.

  alias KafkaClient.Consumer.{Feed, Poller}

  defstruct records: [], count: 0, last: nil

  @type t :: %__MODULE__{
          records: [Poller.kafka_record()],
          count: non_neg_integer,
          last: KafkaClient.offset() | nil
        }

  @typedoc "A chunk as the engine gives it: its records' fields in one list, from the very last."
  @type fields :: [term]

  @spec of(Poller.kafka_record()) :: t
  def of(record), do: %__MODULE__{records: [record], count: 1, last: record.offset}

  @doc "Puts a chunk's `count` records in front of the batch's."
  @spec prepend(t, fields, non_neg_integer, Feed.t(), integer) :: t
  def prepend(batch, [], 0, _feed, _received_at), do: batch

  def prepend(batch, [_headers, _value, _key, _time, last | _] = fields, count, feed, received_at) do
    %__MODULE__{
      records: records(fields, batch.records, feed.port, feed.topic, feed.partition, received_at),
      count: batch.count + count,
      last: batch.last || last
    }
  end

  defp records([], records, _port, _topic, _partition, _at), do: records

  defp records([headers, value, key, time, offset | fields], records, port, topic, partition, at) do
    record = %{
      topic: topic,
      partition: partition,
      offset: offset,
      timestamp: time,
      headers: headers,
      key: key,
      value: value,
      received_at: at,
      port: port
    }

    records(fields, [record | records], port, topic, partition, at)
  end
end
