defmodule Bench.Contenders.Memory do
  @moduledoc """
  The cost of messages alone: a process that makes records out of nothing and sends them to another,
  as the Poller or a GenStage producer does. Nothing is fetched, decoded or acked.

  It takes turns with the receiver, which was at least as fast as any overlap that we tried.
  """

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, GenStage}

  alias Bench.Contenders.MemoryRecords, as: Records
  alias Bench.Sink

  @typep stage :: %{records: Records.t(), turn: pos_integer, demand: integer, out: integer}

  @heap [min_heap_size: 46_000, min_bin_vheap_size: 1_000_000]
  @turn_bytes 128 * 1024

  @impl true
  def settings(_mode, _cell), do: []

  @impl true
  def consume(%{contender: %{mode: :gen_stage}, cell: cell}, sink, _group) do
    stage = %{records: Records.new(cell), turn: turn(:gen_stage, cell.data), demand: 0, out: 0}
    {:ok, producer} = GenStage.start_link(__MODULE__, stage, spawn_opt: @heap)
    # The API has a poller emit the first two events, so that they never wait for a reader.
    poller = fn -> announce(stage.records, producer) end
    first = if cell.telemetry?, do: Process.spawn(poller, [:link | @heap]), else: producer
    ack = &send(first, {:done, length(&1)})
    {:ok, _} = GenStage.start_link(Bench.Contenders.Stage, {producer, sink, ack})
  end

  def consume(%{contender: %{mode: mode}, cell: cell}, sink, _group) do
    count = turn(mode, cell.data)
    receiver = spawn_link(fn -> process(sink, count) end)
    Process.spawn(fn -> deliver(Records.new(cell), count, mode, receiver) end, [:link | @heap])
  end

  @doc false
  @spec init(stage) :: {:producer, stage}
  def init(stage), do: {:producer, stage}

  @doc false
  @spec handle_demand(pos_integer, stage) :: {:noreply, [map], stage}
  def handle_demand(demand, stage), do: emit(%{stage | demand: stage.demand + demand})

  @doc false
  @spec handle_info({:done, pos_integer}, stage) :: {:noreply, [map], stage}
  def handle_info({:done, count}, stage), do: emit(%{stage | out: stage.out - count})

  defp turn(mode, data), do: min(most_records(mode, data.headers), ceil(@turn_bytes / data.size))

  defp most_records(:records, _headers), do: 128
  defp most_records(_in_bulk, 0), do: 500
  # Records with headers are twice the size, and so many would outgrow the receiver's heap.
  defp most_records(_in_bulk, _headers), do: 250

  defp emit(%{out: 0, demand: demand, turn: turn} = stage) when demand >= turn do
    :erlang.garbage_collect(self(), type: :minor)
    Records.started(stage.records, turn)
    {events, records} = Records.take(stage.records, turn)
    {:noreply, events, %{stage | records: records, demand: demand - turn, out: turn}}
  end

  defp emit(stage), do: {:noreply, [], stage}

  defp announce(records, producer) do
    receive do
      {:done, count} = done ->
        send(producer, done)
        Records.delivered(records, count)
        announce(records, producer)
    end
  end

  # A Poller's processor emits the third event itself, which the benchmark's does not.
  defp deliver(records, count, mode, receiver) do
    Records.delivered(records, count)
    {made, records} = Records.take(records, count)

    case mode do
      :batches -> send(receiver, {self(), {:records, made}})
      :records -> Enum.each(made, &send(receiver, {self(), {:record, &1}}))
    end

    :erlang.garbage_collect(self(), type: :minor)
    receive do: (:next -> deliver(records, count, mode, receiver))
  end

  defp process(sink, count) do
    receive do
      {sender, {:record, %{offset: offset}}} ->
        Sink.consumed(sink, 0, offset, 1)
        if rem(offset + 1, count) == 0, do: send(sender, :next)

      {sender, {:records, [first | _] = records}} ->
        Sink.consumed(sink, 0, first.offset, length(records))
        send(sender, :next)
    end

    process(sink, count)
  end
end
