defmodule Bench.Contenders.MemoryRecords do
  @moduledoc """
  Makes a cell's records and their telemetry out of nothing, as cheaply as the VM can.

  What differs between the cell's records is made anew for each: the key, the value and all headers
  but the first. A telemetry handler is called directly, and never looked up.
  """

  alias Bench.Data

  @type t :: %{
          offset: non_neg_integer,
          time: integer,
          value: binary,
          headers: [{binary, binary}],
          handler: function | nil
        }

  @spec new(Bench.Cell.t()) :: t
  def new(%{data: data} = cell) do
    %{
      offset: 0,
      time: System.os_time(:millisecond),
      value: elem(Data.values(data), 0),
      headers: Data.headers(data, Data.key()),
      handler: if(cell.telemetry?, do: &Bench.Measure.Consume.ignore_event/4)
    }
  end

  @spec take(t, pos_integer) :: {[map], t}
  def take(%{offset: first} = source, count) do
    records = records(first + count - 1, first, source.time, source.value, source.headers, [])
    {records, %{source | offset: first + count}}
  end

  @doc "Emits the two events of each of so many records' delivery."
  @spec delivered(t, non_neg_integer) :: :ok
  def delivered(%{handler: handler, time: time} = source, count)
      when handler != nil and count > 0 do
    handler.([:port, :stop], %{}, %{}, nil)
    handler.([:queue, :start], %{}, meta(count, time), nil)
    delivered(source, count - 1)
  end

  def delivered(_source, _count), do: :ok

  @doc "Emits the event that ends each one's time in the queue."
  @spec started(t, non_neg_integer) :: :ok
  def started(%{handler: handler, time: time} = source, count)
      when handler != nil and count > 0 do
    handler.([:queue, :stop], %{}, meta(count, time), nil)
    started(source, count - 1)
  end

  def started(_source, _count), do: :ok

  @compile {:inline, meta: 2, headers: 2}

  defp meta(offset, time), do: %{topic: "bench", partition: 0, offset: offset, timestamp: time}

  defp records(offset, first, _time, _value, _headers, records) when offset < first, do: records

  defp records(offset, first, time, value, headers, records) do
    record = %{
      # A literal, which no message copies.
      topic: "bench",
      partition: 0,
      offset: offset,
      timestamp: time,
      headers: headers(headers, offset),
      key: <<0::64, offset::64>>,
      value: :binary.copy(value),
      received_at: time,
      port: 0
    }

    records(offset - 1, first, time, value, headers, [record | records])
  end

  defp headers([], _offset), do: []

  defp headers([fixed, {second, _}, {third, _}], offset),
    do: [fixed, {second, <<0::64, offset::64>>}, {third, <<1::64, offset::64>>}]
end
