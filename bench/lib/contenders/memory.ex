defmodule Bench.Contenders.Memory do
  @moduledoc """
  The cost of messages alone: a process that makes records out of nothing and sends them to another, as the
  Poller or a GenStage producer does. Nothing is fetched, decoded or acked.

  It takes turns with the receiver, on one core, which was faster than any overlap that we tried.
  """

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, GenStage}

  alias Bench.{Data, Sink}

  @heap [min_heap_size: 46_000, min_bin_vheap_size: 1_000_000]
  @turn_records %{records: 128, batches: 500}
  @turn_bytes 128 * 1024

  @impl true
  def settings(_mode, _cell), do: []

  @impl true
  def consume(%{contender: %{mode: :gen_stage}} = job, sink, _group) do
    {:ok, producer} = GenStage.start_link(__MODULE__, template(job), spawn_opt: @heap)
    {:ok, _} = GenStage.start_link(Bench.Contenders.Stage, {producer, sink, &Function.identity/1})
  end

  def consume(%{contender: %{mode: mode}} = job, sink, _group) do
    count = min(@turn_records[mode], ceil(@turn_bytes / job.cell.data.size))
    receiver = spawn_link(fn -> process(sink, count) end)
    Process.spawn(fn -> deliver(template(job), count, mode, receiver) end, [:link | @heap])
  end

  @doc false
  @spec init(map) :: {:producer, map}
  def init(next), do: {:producer, next}

  @doc false
  @spec handle_demand(pos_integer, map) :: {:noreply, [map], map}
  def handle_demand(demand, next),
    do: {:noreply, records(next, demand, []), %{next | offset: next.offset + demand}}

  defp template(%{cell: %{data: data}} = job) do
    %{
      topic: job.topic,
      partition: 0,
      offset: 0,
      timestamp: System.os_time(:millisecond),
      headers: Data.headers(data),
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

  defp deliver(next, count, mode, receiver) do
    case mode do
      :batches -> send(receiver, {self(), {:records, records(next, count, [])}})
      :records -> Enum.each(records(next, count, []), &send(receiver, {self(), {:record, &1}}))
    end

    :erlang.garbage_collect(self(), type: :minor)
    receive do: (:next -> deliver(%{next | offset: next.offset + count}, count, mode, receiver))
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
