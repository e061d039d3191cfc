defmodule KafkaClient.Arguments do
  @moduledoc false
  # The checks that the clients' calls share. They run in the caller, so that a wrong argument
  # raises there and cannot stop a client.

  alias KafkaClient.Options

  @type position :: :earliest | :latest | {:offset | :timestamp, non_neg_integer}

  @int32 0..0x7FFFFFFF
  @int64 0..0x7FFFFFFFFFFFFFFF

  @doc "Raises. A long value is cut short, since it may be a whole record."
  @spec refuse!(String.t(), String.t(), term) :: no_return
  def refuse!(subject, allowed, value) do
    raise ArgumentError,
          "#{subject} must be #{allowed}, got: #{inspect(value, limit: 10, printable_limit: 100)}"
  end

  @doc "Takes a number as text too."
  @spec integer!(term, Range.t(), String.t()) :: integer
  def integer!(value, range, subject) do
    case Options.integer(value, range) do
      {:ok, integer} -> integer
      :error -> refuse!(subject, "an integer from #{range.first} to #{range.last}", value)
    end
  end

  @doc "`topic!` checks the name, for which the clients have different rules."
  @spec partition!(term, (term -> KafkaClient.topic())) :: KafkaClient.topic_partition()
  def partition!({topic, number}, topic!),
    do: {topic!.(topic), integer!(number, @int32, "a partition number")}

  def partition!(other, _topic!), do: refuse!("a partition", "{topic, partition}", other)

  @spec position!(term) :: position
  def position!({:timestamp, time}), do: {:timestamp, integer!(time, @int64, "a timestamp")}
  def position!({:offset, offset}), do: {:offset, integer!(offset, @int64, "an offset")}

  def position!(position) do
    case {Options.integer(position, @int64), Options.cast(position, {:in, [:earliest, :latest]})} do
      {{:ok, offset}, _} ->
        {:offset, offset}

      {_, {:ok, edge}} ->
        edge

      _neither ->
        allowed = "an offset, {:offset, n}, {:timestamp, ms}, :earliest or :latest"
        refuse!("a position", allowed, position)
    end
  end
end
