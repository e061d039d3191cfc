defmodule KafkaClient.Producer.Record do
  @moduledoc false
  # Checks a record in its sender's process, and gives it the form that the engine reads.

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

  def encode!(other), do: refuse("a record must be a map with a :topic", other)

  @doc "Checks only what would spoil a request for other topics too. The broker judges the rest."
  @spec topic!(term) :: String.t()
  def topic!(topic) when is_binary(topic) and byte_size(topic) in 1..249, do: topic
  def topic!(other), do: refuse("a topic must be a string of 1 to 249 bytes", other)

  @doc "Refuses a topic that is not text. The engine sees that faster than `topic!/1` could."
  @spec bad_topic! :: no_return
  def bad_topic!, do: raise(ArgumentError, "a topic must be valid UTF-8")

  defp number!(record, field, max) do
    case record do
      %{^field => number} when is_integer(number) and number >= 0 and number <= max -> number
      %{^field => other} when other != nil -> refuse(field, "an integer from 0 to #{max}", other)
      _unset -> -1
    end
  end

  defp bytes!(record, field) do
    case record do
      %{^field => bytes} when is_binary(bytes) or bytes == nil -> bytes
      %{^field => other} -> refuse(field, "a binary or nil", other)
      _unset -> nil
    end
  end

  defp headers!(%{headers: headers}) when headers != nil do
    pairs = if is_map(headers), do: Map.to_list(headers), else: headers
    if pairs?(pairs), do: pairs, else: refuse(:headers, "pairs of string and binary", headers)
  end

  defp headers!(_record), do: []

  defp pairs?([{name, value} | rest]) when is_binary(name) and (is_binary(value) or value == nil),
    do: pairs?(rest)

  defp pairs?(rest), do: rest == []

  @spec refuse(atom, String.t(), term) :: no_return
  defp refuse(field, allowed, got), do: refuse("a record's :#{field} must be #{allowed}", got)

  @spec refuse(String.t(), term) :: no_return
  defp refuse(rule, got),
    do: raise(ArgumentError, "#{rule}, got: #{inspect(got, limit: 5, printable_limit: 60)}")
end
