defmodule Bench.Sink do
  @moduledoc """
  Where every contender reports its records, at the same cost to each.

  A counting sink keeps the next offset of each partition. One atomic exchange both counts a
  delivery and proves that it follows the last one, with no gap and no repeat. A tracing sink
  keeps the time of each record instead, for measurements at a low rate.
  """

  @type t :: {:count, :atomics.atomics_ref(), pos_integer} | {:trace, :ets.table(), atom}
  @type event :: %{member: atom, partition: integer, offset: integer, at: integer}

  # Counters sit a cache line apart, or the partitions' processes would slow each other down.
  @stride 8
  @faults 1

  @spec counting(pos_integer) :: t
  def counting(partitions), do: {:count, :atomics.new(slot(partitions), []), partitions}

  @spec tracing(atom) :: t
  def tracing(member), do: {:trace, :ets.new(:trace, [:duplicate_bag, :public]), member}

  @doc "Reports `count` consecutive records that begin at `offset`."
  @spec consumed(t, integer, integer, pos_integer) :: :ok
  def consumed({:count, counters, _} = sink, partition, offset, count) do
    case :atomics.exchange(counters, slot(partition), offset + count) do
      ^offset -> :ok
      _other -> fault(sink)
    end
  end

  def consumed({:trace, table, _member}, partition, offset, count) do
    now = System.os_time(:microsecond)
    :ets.insert(table, for(n <- offset..(offset + count - 1), do: {partition, n, now}))
    :ok
  end

  @doc "Reports records that the broker has acknowledged."
  @spec produced(t, integer, non_neg_integer) :: :ok
  def produced({:count, counters, _}, partition, count \\ 1),
    do: :atomics.add(counters, slot(partition), count)

  @spec fault(t) :: :ok
  def fault({:count, counters, _}), do: :atomics.add(counters, @faults, 1)

  @spec count(t, integer) :: non_neg_integer
  def count({:count, counters, _}, partition), do: :atomics.get(counters, slot(partition))

  @spec total(t) :: non_neg_integer
  def total({:count, _, partitions} = sink),
    do: Enum.reduce(0..(partitions - 1), 0, &(count(sink, &1) + &2))

  def total({:trace, table, _member}), do: :ets.info(table, :size)

  @doc "The traced records, oldest first. Times are the system's, in microseconds."
  @spec events(t) :: [event]
  def events({:trace, table, member}) do
    for {partition, offset, at} <- List.keysort(:ets.tab2list(table), 2),
        do: %{member: member, partition: partition, offset: offset, at: at}
  end

  @doc "Raises if a record was skipped, repeated or refused."
  @spec verify!(t) :: :ok
  def verify!({:count, counters, _}) do
    case :atomics.get(counters, @faults) do
      0 -> :ok
      faults -> raise "#{faults} deliveries were out of sequence or failed"
    end
  end

  defp slot(partition), do: (partition + 1) * @stride + 1
end
