defmodule KafkaClient.Consumer.Events do
  @moduledoc false
  # The consumer's telemetry that Elixir emits. Per-record events are skipped a chunk at a time when
  # nobody listens, since even an unheard event costs more than the record itself.

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Telemetry

  @typedoc "The kinds of per-record work that a handler is attached for."
  @type watched :: [:delivery | :processing | :handler]

  @spec watched() :: watched
  def watched do
    Enum.flat_map(Telemetry.attached([:consumer]), fn
      [:record, :queue, :start] -> [:delivery]
      [:port, :stop] -> [:delivery]
      [:record, :queue, :stop] -> [:processing]
      [:records, :handler, _] -> [:handler]
      _other -> []
    end)
  end

  @spec meta(Poller.kafka_record()) :: map
  def meta(%{topic: topic, partition: partition, offset: offset, timestamp: timestamp}),
    do: %{topic: topic, partition: partition, offset: offset, timestamp: timestamp}

  @doc "`in_engine` and `transfer` are the times before and during the making of the terms."
  @spec delivered([Poller.kafka_record(), ...], integer, integer) :: :ok
  def delivered([%{received_at: received_at} | _] = records, in_engine, transfer) do
    now = System.system_time()
    port = %{system_time: now, duration: in_engine, transfer_time: transfer}
    start = %{system_time: now, monotonic_time: received_at}

    Enum.each(records, fn record ->
      Telemetry.execute([:consumer, :port, :stop], port, %{})
      Telemetry.execute([:consumer, :record, :queue, :start], start, meta(record))
    end)
  end

  @spec started([Poller.kafka_record()]) :: :ok
  def started(records) do
    now = System.monotonic_time()
    system_time = now + System.time_offset()

    Enum.each(records, fn record ->
      stop = %{system_time: system_time, monotonic_time: now, duration: now - record.received_at}
      Telemetry.execute([:consumer, :record, :queue, :stop], stop, meta(record))
    end)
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
