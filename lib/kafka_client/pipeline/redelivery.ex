defmodule KafkaClient.Pipeline.Redelivery do
  @moduledoc false
  # Has a stage's records delivered again when they failed, stalled or were lost downstream.
  #
  # The stage gets `{Redelivery, event}` messages, which are for `handle/3`.

  require Logger

  alias KafkaClient.Consumer.{Feed, Feeds, Poller}
  alias KafkaClient.Native
  alias KafkaClient.Pipeline.{Retries, Stalls}

  @enforce_keys [:stalls]
  defstruct [:stalls, retries: Retries.new(), sweeping?: false]

  @type t :: %__MODULE__{stalls: Stalls.t(), retries: Retries.t(), sweeping?: boolean}

  @type event ::
          :sweep
          | {:failed, Native.port_id(), [Retries.failure()]}
          | {:due, Native.port_id(), [KafkaClient.offset()]}

  # Acks go straight to the engine and send no message, so the stage has to look for itself.
  @sweep_interval 500

  @spec new(pos_integer) :: t
  def new(stuck_after), do: %__MODULE__{stalls: Stalls.new(stuck_after)}

  @doc "Looks for stalls from now on, until nothing is unacked."
  @spec watch(t) :: t
  def watch(%{sweeping?: true} = state), do: state

  def watch(state) do
    Process.send_after(self(), {__MODULE__, :sweep}, @sweep_interval)
    %{state | sweeping?: true}
  end

  @doc "Delivers all that is unacked again."
  @spec all(Feeds.t()) :: Feeds.t()
  def all(feeds) do
    for {_partition, feed} <- Feeds.all(feeds), reduce: feeds do
      feeds ->
        {_count, feed} = Feed.redeliver(feed, 0)
        Feeds.replace(feeds, feed)
    end
  end

  @doc "Has a stage deliver records of one port again, each after its back-off."
  @spec retry(pid, Native.port_id(), [Retries.failure()]) :: :ok
  def retry(stage, port, failures) do
    send(stage, {__MODULE__, {:failed, port, failures}})
    :ok
  end

  @doc "How often each of these records has failed before, or `nil` if none of their feed's has."
  @spec pop_failures(t, Feed.t(), [Poller.kafka_record()]) :: {[non_neg_integer], t} | nil
  def pop_failures(%{retries: retries} = state, %{port: port}, records) do
    if Retries.any?(retries, port) do
      {counts, retries} = Enum.map_reduce(records, retries, &Retries.pop(&2, port, &1.offset))
      {counts, %{state | retries: retries}}
    end
  end

  @doc "Whether some of the feed's unacked records are downstream, and not all waiting here."
  @spec downstream?(t, Feed.t()) :: boolean
  def downstream?(state, feed) do
    {out, _first} = Native.outstanding(feed.port)
    out > Feed.held_count(feed) + Retries.waiting(state.retries, feed.port)
  end

  @spec handle(t, event, Feeds.t()) :: {t, Feeds.t()}
  def handle(state, {:failed, port, failures}, feeds) do
    {retries, waits} = Retries.put(state.retries, port, failures)

    for {time, offsets} <- waits,
        do: Process.send_after(self(), {__MODULE__, {:due, port, offsets}}, time, abs: true)

    {watch(%{state | retries: retries}), feeds}
  end

  def handle(state, {:due, port, offsets}, feeds),
    do: {%{state | retries: Retries.release(state.retries, port, offsets)}, feeds}

  def handle(state, :sweep, feeds) do
    all = Map.values(Feeds.all(feeds))
    {stalled, stalls} = Stalls.check(state.stalls, Enum.map(all, & &1.port))
    state = %__MODULE__{stalls: stalls, retries: Retries.prune(state.retries)}

    feeds =
      for feed <- all, feed.port in stalled, downstream?(state, feed), reduce: feeds do
        feeds -> Feeds.replace(feeds, overdue(feed, stalls.patience))
      end

    # With nothing unacked there is no timer, so that the stage can hibernate.
    {if(Stalls.watching?(stalls), do: watch(state), else: state), feeds}
  end

  defp overdue(feed, age) do
    {count, feed} = Feed.redeliver(feed, age)

    if count > 0 do
      Logger.warning(
        "KafkaClient pipeline: topic #{feed.topic} partition #{feed.partition} has #{count} " <>
          "records whose acks are overdue; delivering them again"
      )
    end

    feed
  end
end
