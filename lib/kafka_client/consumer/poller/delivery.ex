defmodule KafkaClient.Consumer.Poller.Delivery do
  @moduledoc false
  # Serves a poller's ready partitions to its processor, one chunk a turn.
  #
  # In the mode `:feeds`, which the other kinds of consumer use, the processor gets `{:feed, feed}`
  # in place of records.

  alias KafkaClient.Consumer.{Feed, Heap, Pace, Settings}
  alias KafkaClient.Native

  @enforce_keys [:processor, :mode, :binaries, :turns, :pace]
  defstruct [last_load: 0] ++ @enforce_keys

  @type t :: %__MODULE__{
          processor: pid,
          mode: :records | :batches | :feeds,
          binaries: :copied | :shared,
          turns: :queue.queue(Feed.t()),
          pace: Pace.t(),
          last_load: Heap.load()
        }

  @spec new(Settings.t()) :: t
  def new(settings) do
    %__MODULE__{
      processor: settings.processor,
      mode: settings.delivery,
      binaries: settings.binaries,
      turns: :queue.new(),
      pace: Pace.new(now())
    }
  end

  @spec ready(t, Native.port_id(), KafkaClient.topic_partition()) :: t
  def ready(delivery, port, partition),
    do: requeue(delivery, Feed.new(port, partition, delivery.binaries))

  @spec acked(t, Native.port_id()) :: t
  def acked(%{mode: :feeds} = delivery, port) do
    send(delivery.processor, {self(), {:acked, port}})
    delivery
  end

  def acked(delivery, port), do: %{delivery | pace: Pace.acked(delivery.pace, port, now())}

  @doc "Takes one turn if it can. Call it again after the timeout, or any message before that."
  @spec serve(t) :: {t, timeout}
  def serve(delivery) do
    with {{:value, feed}, turns} <- :queue.out(delivery.turns),
         {:go, pace} <- Pace.check(delivery.pace, delivery.processor, now()) do
      {take_turn(%{delivery | turns: turns, pace: pace}, feed), 0}
    else
      {:empty, _turns} -> {delivery, :infinity}
      {wait, pace} -> {%{delivery | pace: pace}, wait}
    end
  end

  defp take_turn(%{mode: :feeds} = delivery, feed) do
    {passed, feed} = Feed.pass(feed)
    if passed, do: send(delivery.processor, {self(), {:feed, passed}})
    requeue(delivery, feed)
  end

  defp take_turn(delivery, feed) do
    delivery = Heap.with_room(delivery.last_load, fn -> send_chunk(delivery, feed) end)
    %{delivery | pace: Pace.sent(delivery.pace, now())}
  end

  defp send_chunk(%{mode: mode} = delivery, feed) do
    {batch, feed} = Feed.take_chunk(feed)
    pace = Pace.expect(delivery.pace, batch)
    send_records(batch.records, mode, delivery.processor)
    requeue(%{delivery | pace: pace, last_load: Heap.load(batch)}, feed)
  end

  defp send_records([], _mode, _to), do: :ok
  defp send_records(records, :batches, to), do: send(to, {self(), {:records, records}})

  defp send_records([record | records], :records, to) do
    send(to, {self(), {:record, record}})
    send_records(records, :records, to)
  end

  defp requeue(delivery, %{ready?: false}), do: delivery
  defp requeue(delivery, feed), do: %{delivery | turns: :queue.in(feed, delivery.turns)}

  defp now, do: System.monotonic_time(:microsecond)
end
