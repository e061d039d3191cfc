defmodule Bench.Contenders.Memory do
  @moduledoc """
  The cost of messages alone: a process that makes records out of nothing and sends them to another,
  as the Poller or a GenStage producer does. Nothing is fetched, decoded or acked. If the cell has
  telemetry, it calls the handler with each record's events, and does not look it up.

  As a Poller, it takes turns with the receiver, which was faster than any overlap that we tried.
  """

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, GenStage}

  alias Bench.{Data, Sink}

  @typep source :: %{next: map, handler: function | nil, started?: boolean}

  @heap [min_heap_size: 46_000, min_bin_vheap_size: 1_000_000]
  @turn_records %{records: 128, batches: 500}
  @turn_bytes 128 * 1024

  @impl true
  def settings(_mode, _cell), do: []

  @impl true
  def consume(%{contender: %{mode: :gen_stage}} = job, sink, _group) do
    {:ok, producer} = GenStage.start_link(__MODULE__, source(job), spawn_opt: @heap)
    {:ok, _} = GenStage.start_link(Bench.Contenders.Stage, {producer, sink, &Function.identity/1})
  end

  def consume(%{contender: %{mode: mode}} = job, sink, _group) do
    count = min(@turn_records[mode], ceil(@turn_bytes / job.cell.data.size))
    receiver = spawn_link(fn -> process(sink, count) end)
    Process.spawn(fn -> deliver(source(job), count, mode, receiver) end, [:link | @heap])
  end

  @doc false
  @spec init(source) :: {:producer, source}
  def init(source), do: {:producer, source}

  @doc false
  @spec handle_demand(pos_integer, source) :: {:noreply, [map], source}
  def handle_demand(demand, source) do
    {records, source} = take(source, demand)
    {:noreply, records, source}
  end

  # A Poller's processor emits the third event itself, which the benchmark's does not.
  defp source(%{cell: cell, contender: %{mode: mode}}) do
    handler = if cell.telemetry?, do: &Bench.Measure.Consume.ignore_event/4
    %{next: template(cell.data), handler: handler, started?: mode == :gen_stage}
  end

  defp take(%{next: next} = source, count) do
    records = records(next, count, [])
    if source.handler, do: emit(records, source.handler, source.started?)
    {records, %{source | next: %{next | offset: next.offset + count}}}
  end

  defp emit([], _handler, _started?), do: :ok

  defp emit([%{topic: t, partition: p, offset: o, timestamp: ms} | records], handler, started?) do
    meta = %{topic: t, partition: p, offset: o, timestamp: ms}
    handler.([:port, :stop], %{}, %{}, nil)
    handler.([:queue, :start], %{}, meta, nil)
    if started?, do: handler.([:queue, :stop], %{}, meta, nil)
    emit(records, handler, started?)
  end

  defp template(data) do
    %{
      # A literal, which no message copies.
      topic: "bench",
      partition: 0,
      offset: 0,
      timestamp: System.os_time(:millisecond),
      headers: Data.headers(data, Data.key()),
      key: Data.key(),
      value: elem(Data.values(data), 0),
      received_at: System.monotonic_time(),
      port: 0
    }
  end

  defp records(_next, 0, records), do: records

  # Sending copies the small binaries anyway. The value has to be one of its own.
  defp records(next, count, records) do
    record = %{next | offset: next.offset + count - 1, value: :binary.copy(next.value)}
    records(next, count - 1, [record | records])
  end

  defp deliver(source, count, mode, receiver) do
    {records, source} = take(source, count)

    case mode do
      :batches -> send(receiver, {self(), {:records, records}})
      :records -> Enum.each(records, &send(receiver, {self(), {:record, &1}}))
    end

    :erlang.garbage_collect(self(), type: :minor)
    receive do: (:next -> deliver(source, count, mode, receiver))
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
