defmodule KafkaClient.Consumer.Events do
  @moduledoc false
  # The consumer's telemetry that Elixir emits. Per-record events are skipped a chunk at a time when
  # nobody listens, since even an unheard event costs more than the record itself.

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Telemetry

  @typedoc "The kinds of per-record work that a handler is attached for."
  @type watched :: [:delivery | :processing | :handler]

  # Asking telemetry for its handlers costs as much as some dozens of records, so a process asks
  # only every so many milliseconds.
  @watch_interval 5

  @spec watched() :: watched
  def watched do
    now = System.monotonic_time(:millisecond)

    case Process.get(__MODULE__) do
      {asked_at, watched} when now - asked_at < @watch_interval ->
        watched

      _stale ->
        watched = Enum.flat_map(Telemetry.attached([:consumer]), &kinds/1)
        Process.put(__MODULE__, {now, watched})
        watched
    end
  end

  defp kinds([:record, :queue, :start]), do: [:delivery]
  defp kinds([:port, :stop]), do: [:delivery]
  defp kinds([:record, :queue, :stop]), do: [:processing]
  defp kinds([:records, :handler, _]), do: [:handler]
  defp kinds(_other), do: []

  @spec meta(map) :: map
  def meta(%{topic: topic, partition: partition, offset: offset, timestamp: timestamp}),
    do: %{topic: topic, partition: partition, offset: offset, timestamp: timestamp}

  @doc "For records that were `age` nanoseconds old when their transfer to the VM `began`."
  @spec delivered([map], non_neg_integer, integer, integer) :: :ok
  def delivered(records, age, began, received_at) do
    now = System.system_time()
    in_engine = System.convert_time_unit(age, :nanosecond, :native)
    port = %{system_time: now, duration: in_engine, transfer_time: received_at - began}
    start = %{system_time: now, monotonic_time: received_at}

    left_engine = Telemetry.emitter([:consumer, :port, :stop], length(records))
    queued = Telemetry.emitter([:consumer, :record, :queue, :start], length(records))

    Enum.each(records, fn record ->
      left_engine.(port, %{})
      queued.(start, meta(record))
    end)
  end

  @spec started([Poller.kafka_record()]) :: :ok
  def started(records) do
    {started, now} = {starter(length(records)), System.monotonic_time()}
    Enum.each(records, &started.(&1, now))
  end

  @doc "Returns a function that ends a record's time in the queue, for about `count` uses."
  @spec starter(non_neg_integer) :: (Poller.kafka_record(), now :: integer -> term)
  def starter(count) do
    emit = Telemetry.emitter([:consumer, :record, :queue, :stop], count)
    offset = System.time_offset()

    fn record, now ->
      stop = %{system_time: now + offset, monotonic_time: now, duration: now - record.received_at}
      emit.(stop, meta(record))
    end
  end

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
