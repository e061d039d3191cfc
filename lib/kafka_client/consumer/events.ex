defmodule KafkaClient.Consumer.Events do
  @moduledoc false
  # The consumer's telemetry that Elixir emits. Per-record events are skipped a chunk at a time when
  # nobody listens, since even an unheard event costs more than the record itself.

  alias KafkaClient.Consumer.{Batch, Poller}
  alias KafkaClient.Telemetry

  @typedoc "The kinds of per-record work that a handler is attached for."
  @type watched :: [:delivery | :processing | :handler]

  @typedoc "A parcel's records: the offset and the timestamp of each, in 64 bits."
  @type labels :: {KafkaClient.topic_partition(), binary}

  # Asking telemetry for its handlers costs as much as some dozens of records, so a process asks
  # only every so many milliseconds.
  @watch_interval 5

  # A poller asks this many times first, so that at a low rate a new handler misses no record.
  @poller_looks 8

  # Fewer events go through telemetry itself, which knows of a detach at once.
  @bulk 32

  @left_engine [:consumer, :port, :stop]
  @queued [:consumer, :record, :queue, :start]
  @started [:consumer, :record, :queue, :stop]

  @compile {:inline, meta: 1, stop: 3, emit: 3}

  @spec watched() :: watched
  def watched, do: elem(attached(1), 0)

  @doc "As `watched/0`, for a poller."
  @spec watched_closely() :: watched
  def watched_closely, do: elem(attached(@poller_looks), 0)

  @doc "Makes a reader ask again if its poller has seen something else."
  @spec compare(watched) :: :ok
  def compare(seen) do
    if seen != watched(), do: Process.delete(__MODULE__)
    :ok
  end

  defp emitter(event, count) when count < @bulk, do: event
  defp emitter(event, _count), do: Map.get(elem(attached(1), 1), event, :unheard)

  defp attached(most_looks) do
    now = System.monotonic_time(:millisecond)

    case Process.get(__MODULE__) do
      {since, looks, attached} when now - since < @watch_interval ->
        if looks < most_looks, do: look(since, looks + 1), else: attached

      _stale ->
        look(now, 1)
    end
  end

  defp look(since, looks) do
    emitters = Telemetry.emitters([:consumer])
    attached = {Enum.flat_map(Map.keys(emitters), &kinds/1), emitters}
    Process.put(__MODULE__, {since, looks, attached})
    attached
  end

  defp kinds(event) when event in [@left_engine, @queued], do: [:delivery]
  defp kinds(@started), do: [:processing]
  defp kinds([:consumer, :records, :handler, _]), do: [:handler]
  defp kinds(_other), do: []

  @spec meta(map) :: map
  def meta(%{topic: topic, partition: partition, offset: offset, timestamp: timestamp}),
    do: %{topic: topic, partition: partition, offset: offset, timestamp: timestamp}

  @doc "For records that were `age` nanoseconds old when their transfer to the VM `began`."
  @spec delivered([Poller.kafka_record()] | labels, non_neg_integer, timing) :: :ok
        when timing: {age :: non_neg_integer, began :: integer, received_at :: integer}
  def delivered(records, count, {age, began, received_at}) do
    now = System.system_time()
    in_engine = System.convert_time_unit(age, :nanosecond, :native)
    port = %{system_time: now, duration: in_engine, transfer_time: received_at - began}
    start = %{system_time: now, monotonic_time: received_at}
    events = {emitter(@left_engine, count), port, emitter(@queued, count), start}

    case records do
      {{topic, partition}, labels} -> each_label(labels, topic, partition, events)
      records -> each_record(records, events)
    end
  end

  defp each_record([], _events), do: :ok

  defp each_record([record | records], events) do
    deliver(meta(record), events)
    each_record(records, events)
  end

  defp each_label(<<>>, _topic, _partition, _events), do: :ok

  defp each_label(<<offset::signed-64, time::signed-64, rest::bits>>, topic, partition, events) do
    deliver(%{topic: topic, partition: partition, offset: offset, timestamp: time}, events)
    each_label(rest, topic, partition, events)
  end

  defp deliver(meta, {left_engine, port, queued, start}) do
    emit(left_engine, port, %{})
    emit(queued, start, meta)
  end

  @doc "Ends these records' time in the queue."
  @spec started(Batch.t()) :: :ok
  def started(%{records: [first | _] = records, count: count}) do
    stop = stop(System.monotonic_time(), System.time_offset(), first.received_at)
    each_started(records, emitter(@started, count), first.received_at, stop)
  end

  defp each_started([], _emitter, _received_at, _stop), do: :ok

  # The records of one chunk share their measurements.
  defp each_started([%{received_at: at} = record | records], emitter, at, stop) do
    emit(emitter, stop, meta(record))
    each_started(records, emitter, at, stop)
  end

  defp each_started([%{received_at: at} | _] = records, emitter, _other, stop),
    do: each_started(records, emitter, at, %{stop | duration: stop.monotonic_time - at})

  @doc "Returns a function that does that for one record, for about `count` uses."
  @spec starter(non_neg_integer) :: (Poller.kafka_record() -> term)
  def starter(count) do
    {emitter, offset} = {emitter(@started, count), System.time_offset()}
    &emit(emitter, stop(System.monotonic_time(), offset, &1.received_at), meta(&1))
  end

  defp stop(now, offset, received_at),
    do: %{system_time: now + offset, monotonic_time: now, duration: now - received_at}

  defp emit({handler, [_ | event] = name, config}, measurements, metadata) do
    handler.(name, measurements, metadata, config)
  catch
    # It fails again there, and is reported and detached as usual.
    _kind, _reason -> Telemetry.execute(event, measurements, metadata)
  end

  defp emit(:unheard, _measurements, _metadata), do: :ok
  defp emit(event, measurements, metadata), do: Telemetry.execute(event, measurements, metadata)

  @spec handler_span([Poller.kafka_record()], (-> term)) :: term
  def handler_span(records, handle) do
    Telemetry.span([:consumer, :records, :handler], fn ->
      {handle.(), %{records: Enum.map(records, &meta/1)}}
    end)
  end

  @spec flow(:pause | :resume, KafkaClient.topic_partition(), :load | :call) :: :ok
  def flow(event, {topic, partition}, reason) do
    metadata = %{topic: topic, partition: partition, reason: reason}
    Telemetry.execute([:consumer, event], %{}, metadata)
  end
end
