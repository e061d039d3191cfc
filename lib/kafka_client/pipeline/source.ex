defmodule KafkaClient.Pipeline.Source do
  @moduledoc false
  # A poller as the GenStage and Broadway producers see it: records on demand.
  #
  # A stage tells its source what happened, and then emits what `take/1` gives. Records that nobody
  # has asked for stay in the engine, where a revoke or a seek can drop them.

  alias KafkaClient.Consumer.{Batch, Feed, Feeds, Heap, Pace, Poller, Settings}
  alias KafkaClient.Consumer.Poller.Server
  alias KafkaClient.Deadline
  alias KafkaClient.Pipeline.{Drains, Redelivery}

  @enforce_keys [:poller, :notify, :drain, :feeds, :redelivery, :pace]
  defstruct [
              drains: %Drains{},
              demand: 0,
              last_load: 0,
              record_load: 1,
              halted?: false,
              receiver: nil,
              waking?: false
            ] ++ @enforce_keys

  @type t :: %__MODULE__{
          poller: pid,
          notify: GenServer.server() | nil,
          drain: non_neg_integer,
          feeds: Feeds.t(),
          redelivery: Redelivery.t(),
          drains: Drains.t(),
          demand: integer,
          last_load: Heap.load(),
          record_load: pos_integer,
          halted?: boolean,
          pace: Pace.t(),
          receiver: pid | nil,
          waking?: boolean
        }

  @type run :: {Feed.t(), Batch.t()}

  # More would leave the CPU's cache before it is sent, so it waits for the stage's next callback.
  @most_load 750

  @doc "Starts the calling stage's poller. The stage must pass on its messages, and call `stop/1`."
  @spec start_link(Settings.t()) :: t
  def start_link(settings) do
    Process.flag(:trap_exit, true)
    Heap.keep_room()

    %__MODULE__{
      poller: Server.start_link_for_caller(settings),
      notify: settings.notify,
      drain: settings.drain,
      feeds: Feeds.new(),
      redelivery: Redelivery.new(settings.stuck_after),
      pace: Pace.new(now())
    }
  end

  @doc "A negative `demand` takes some back, perhaps before GenStage has passed it on."
  @spec ask(t, integer) :: t
  def ask(source, demand), do: %{source | demand: source.demand + demand}

  @doc "Names the processes that get the records. Several could work at once, and so take no turns."
  @spec send_to(t, [pid]) :: t
  def send_to(source, [only]), do: %{source | receiver: only}
  def send_to(source, _others), do: %{source | receiver: nil, pace: Pace.new(now())}

  @doc "Takes the next of the waiting records that were asked for, from the partitions in turn."
  @spec take(t) :: {[run], t}
  def take(%{halted?: true} = source), do: {[], source}

  def take(source) do
    case Pace.check(source.pace, source.receiver, now()) do
      {:go, pace} ->
        Heap.clear(source.last_load)
        {runs, source} = take_runs(%{source | pace: pace, last_load: 0}, [])
        {Enum.reverse(runs), taken(source, runs)}

      {wait, pace} ->
        unless source.waking?, do: Process.send_after(self(), {__MODULE__, :wake}, wait)
        {[], %{source | pace: pace, waking?: true}}
    end
  end

  @doc "How often each record of a run has failed before, or `nil` if its partition has no failure."
  @spec pop_failures(t, run) :: {[non_neg_integer], t} | nil
  def pop_failures(source, {feed, %{records: records}}) do
    with {counts, redelivery} <- Redelivery.pop_failures(source.redelivery, feed, records),
         do: {counts, %{source | redelivery: redelivery}}
  end

  @doc "Delivers all that is unacked again, since a stage that may have held some of it is gone."
  @spec redeliver(t) :: t
  def redeliver(source), do: %{source | feeds: Redelivery.all(source.feeds)}

  @doc "Emits nothing more. The member stays in its group, and acks still count."
  @spec halt(t) :: t
  def halt(source), do: %{source | halted?: true}

  @doc "Halts, and replies `:ok` after the last ack, or else `{:error, :timeout}`."
  @spec drain(t, GenServer.from(), timeout | nil) :: t
  def drain(source, from, timeout),
    do: settle(halt(source), Drains.add_caller(source.drains, from, timeout || source.drain))

  @doc "Waits for the acks that can still come, commits and leaves. For `terminate/2`."
  @spec stop(t) :: :ok
  def stop(source) do
    await_acks(source, Deadline.new(source.drain))
    _ = Poller.stop(source.poller)
    :ok
  end

  @doc "Takes in a message of the stage. One that is not for the source changes nothing."
  @spec handle_info(t, term) :: {:ok, t} | {:stop, term}
  def handle_info(%{poller: poller} = source, {poller, {:feed, feed}}),
    do: {:ok, %{source | feeds: Feeds.put(source.feeds, feed)}}

  def handle_info(%{poller: poller} = source, {poller, {:acked, port}}),
    do: {:ok, %{source | pace: Pace.acked(source.pace, port, now())}}

  def handle_info(%{poller: poller} = source, {poller, notification}) do
    if to = source.notify && GenServer.whereis(source.notify),
      do: send(to, {self(), notification})

    {:ok, notified(source, notification)}
  end

  def handle_info(source, {Redelivery, event}) do
    {redelivery, feeds} = Redelivery.handle(source.redelivery, event, source.feeds)
    {:ok, %{source | redelivery: redelivery, feeds: feeds}}
  end

  def handle_info(source, {__MODULE__, :sent}),
    do: {:ok, %{source | pace: Pace.sent(source.pace, now())}}

  def handle_info(source, {__MODULE__, :wake}), do: {:ok, %{source | waking?: false}}

  def handle_info(source, {Drains, :settle}),
    do: {:ok, settle(source, Drains.woken(source.drains))}

  # Exits are trapped only to commit before going down, so they have their usual effect.
  def handle_info(%{poller: poller}, {:EXIT, pid, reason})
      when pid == poller or reason != :normal,
      do: {:stop, reason}

  def handle_info(source, _other), do: {:ok, source}

  defp take_runs(source, runs) when source.demand <= 0 or source.last_load >= @most_load,
    do: {runs, source}

  defp take_runs(source, runs) do
    # The last records tell how many more will make a full load.
    most = min(source.demand, ceil((@most_load - source.last_load) / source.record_load))

    case Feeds.take(source.feeds, most) do
      {:empty, feeds} ->
        {runs, %{source | feeds: feeds}}

      {batch, feed, feeds} ->
        Feed.started(feed, batch)
        load = Heap.load(batch)

        source = %{
          source
          | feeds: feeds,
            demand: source.demand - batch.count,
            last_load: source.last_load + load,
            record_load: div(load, batch.count)
        }

        take_runs(source, [{feed, batch} | runs])
    end
  end

  defp taken(source, []), do: source

  defp taken(source, [{_feed, last} | _earlier]) do
    more? = source.demand > 0 and Feeds.pending?(source.feeds)
    # It arrives once these records have been sent, and starts the next turn.
    if more?, do: send(self(), {__MODULE__, :sent})
    turns? = more? and source.receiver != nil
    pace = if turns?, do: Pace.expect(source.pace, last), else: source.pace
    %{source | pace: pace, redelivery: Redelivery.watch(source.redelivery)}
  end

  defp now, do: System.monotonic_time(:microsecond)

  defp notified(source, {:revoking, partitions}) do
    drains = Drains.revoke(source.drains, Map.take(Feeds.all(source.feeds), partitions))
    settle(%{source | feeds: Feeds.drop(source.feeds, partitions)}, drains)
  end

  defp notified(source, {:unassigned, partitions}) do
    drains = Drains.forget(source.drains, partitions)
    %{source | feeds: Feeds.drop(source.feeds, partitions), drains: drains}
  end

  defp notified(source, _other), do: source

  # The engine would wait out the deadline for records that are here, and that nobody will ack.
  defp settle(source, drains) do
    {done, drains} = Drains.settle(drains, source.feeds, source.redelivery)
    if done != [], do: Server.release(source.poller, done)
    %{source | drains: drains}
  end

  defp await_acks(%{poller: poller} = source, deadline) do
    if Drains.awaits_acks?(source.drains, source.feeds, source.redelivery) and
         not Deadline.past?(deadline) do
      receive do
        {sender, _} = message when sender in [poller, Drains, Redelivery] ->
          {:ok, source} = handle_info(source, message)
          await_acks(source, deadline)
      after
        Drains.interval() -> await_acks(source, deadline)
      end
    end

    :ok
  end
end
