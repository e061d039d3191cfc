defmodule KafkaClient.Pipeline.Retries do
  @moduledoc false
  # The failed records that are to be delivered again. Only their offsets are kept: the engine
  # fetches them anew, since a processor may have changed the message.

  alias KafkaClient.Consumer.Backoff
  alias KafkaClient.Native

  @typedoc "An offset, and how often its record has failed."
  @type failure :: {KafkaClient.offset(), pos_integer}

  @type t :: %{Native.port_id() => %{KafkaClient.offset() => {:waiting | :due, pos_integer}}}

  # A retry drops what its partition has fetched ahead, so those that are close go together.
  @tick 50

  @spec new() :: t
  def new, do: %{}

  @doc "Enters failures. Returns their offsets by the monotonic millisecond to `release/3` them."
  @spec put(t, Native.port_id(), [failure]) :: {t, %{integer => [KafkaClient.offset()]}}
  def put(retries, port, failures) do
    next_tick = (Integer.floor_div(System.monotonic_time(:millisecond), @tick) + 1) * @tick
    entries = Map.new(failures, fn {offset, count} -> {offset, {:waiting, count}} end)

    {Map.update(retries, port, entries, &Map.merge(&1, entries)),
     Enum.group_by(failures, &(next_tick + Backoff.milliseconds(elem(&1, 1))), &elem(&1, 0))}
  end

  @doc "Has the engine fetch these records, unless they have been delivered in the meantime."
  @spec release(t, Native.port_id(), [KafkaClient.offset()]) :: t
  def release(retries, port, offsets) do
    for offset <- offsets, {:waiting, count} <- [retries[port][offset]], reduce: retries do
      retries ->
        Native.retry(port, offset)
        put_in(retries[port][offset], {:due, count})
    end
  end

  @doc "Forgets a record that is being delivered, and returns how often it has failed."
  @spec pop(t, Native.port_id(), KafkaClient.offset()) :: {non_neg_integer, t}
  def pop(retries, port, offset) do
    case Map.pop(Map.get(retries, port, %{}), offset) do
      {nil, _entries} -> {0, retries}
      {{_, count}, entries} when entries == %{} -> {count, Map.delete(retries, port)}
      {{_, count}, entries} -> {count, %{retries | port => entries}}
    end
  end

  @spec any?(t, Native.port_id()) :: boolean
  def any?(retries, port), do: is_map_key(retries, port)

  @doc "How many of a port's records are in their back-off."
  @spec waiting(t, Native.port_id()) :: non_neg_integer
  def waiting(retries, port),
    do: retries |> Map.get(port, %{}) |> Enum.count(&match?({_offset, {:waiting, _}}, &1))

  @doc "Forgets records that will not come: of a closed port, or acked from another delivery."
  @spec prune(t) :: t
  def prune(retries) do
    for {port, entries} <- retries,
        {_out, first} when first != nil <- [Native.outstanding(port)],
        entries = Map.filter(entries, fn {offset, _entry} -> offset >= first end),
        entries != %{},
        into: %{},
        do: {port, entries}
  end
end
