defmodule KafkaClient.Producer.Record do
  @moduledoc false
  # Checks a record in its sender's process, and gives it the form that the engine reads.

  import KafkaClient.Arguments, only: [refuse!: 3]

  @typedoc "Topic, partition, timestamp, key, value and headers. A number that is not given is -1."
  @type t :: {String.t(), integer, integer, binary | nil, binary | nil, [{binary, binary | nil}]}

  @compile {:inline, topic!: 1, number!: 3, bytes!: 2}

  @spec encode!(term) :: t
  def encode!(%{topic: topic} = record) do
    {
      topic!(topic),
      number!(record, :partition, 0x7FFFFFFF),
      number!(record, :timestamp, 0x7FFFFFFFFFFFFFF),
      bytes!(record, :key),
      bytes!(record, :value),
      headers!(record)
    }
  end

  def encode!(other), do: refuse!("a record", "a map with a :topic", other)

  @doc "Checks all of the records in full, so that a malformed one keeps the others from being sent."
  @spec encode_all!([term]) :: [t]
  def encode_all!(records) do
    encoded = Enum.map(records, &encode!/1)
    for record <- Enum.dedup_by(records, & &1.topic), do: check_topic!(record.topic)
    encoded
  end

  @doc """
  Checks what would spoil a request for other topics too; the broker judges the rest. `encode!/1`
  leaves the UTF-8 to the engine, which reads it faster.
  """
  @spec check_topic!(term) :: :ok
  def check_topic!(topic),
    do: if(String.valid?(topic!(topic)), do: :ok, else: refuse!("a topic", "UTF-8", topic))

  defp topic!(topic) when is_binary(topic) and byte_size(topic) in 1..249, do: topic
  defp topic!(other), do: refuse!("a topic", "a string of 1 to 249 bytes", other)

  defp number!(record, field, max) do
    case record do
      %{^field => number} when is_integer(number) and number >= 0 and number <= max ->
        number

      %{^field => other} when other != nil ->
        refuse!("a record's :#{field}", "an integer from 0 to #{max}", other)

      _unset ->
        -1
    end
  end

  defp bytes!(record, field) do
    case record do
      %{^field => bytes} when is_binary(bytes) or bytes == nil -> bytes
      %{^field => other} -> refuse!("a record's :#{field}", "a binary or nil", other)
      _unset -> nil
    end
  end

  defp headers!(%{headers: headers}) when headers != nil do
    pairs = if is_map(headers), do: Map.to_list(headers), else: headers

    if pairs?(pairs),
      do: pairs,
      else: refuse!("a record's :headers", "pairs of string and binary", headers)
  end

  defp headers!(_record), do: []

  defp pairs?([{name, value} | rest]) when is_binary(name) and (is_binary(value) or value == nil),
    do: pairs?(rest)

  defp pairs?(rest), do: rest == []
end
