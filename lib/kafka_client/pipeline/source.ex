defmodule KafkaClient.Pipeline.Source do
  @moduledoc false
  # What the GenStage and Broadway producers share: demand, redelivery and draining.
  #
  # A stage tells its source what happened, and then emits what `take/1` gives. Records that nobody
  # has asked for stay in the engine, where a revoke or a seek can drop them.

  require Logger

  alias KafkaClient.Consumer.{Feed, Feeds, Heap, Poller, Settings}
  alias KafkaClient.Consumer.Poller.Server
  alias KafkaClient.{Native, Options}
  alias KafkaClient.Pipeline.{Retries, Stalls}

  @enforce_keys [:poller, :notify, :drain, :feeds, :stalls]
  defstruct [
              retries: Retries.new(),
              demand: 0,
              stopping?: false,
              revoking: %{},
              drains: [],
              timers: %{}
            ] ++ @enforce_keys

  @type t :: %__MODULE__{
          poller: pid,
          notify: GenServer.server() | nil,
          drain: non_neg_integer,
          stalls: Stalls.t(),
          feeds: Feeds.t(),
          retries: Retries.t(),
          demand: integer,
          stopping?: boolean,
          revoking: %{KafkaClient.topic_partition() => Feed.t()},
          drains: [{GenServer.from(), deadline}],
          timers: %{optional(timer) => reference}
        }

  @typedoc "Records of one partition, in offset order."
  @type run :: {Feed.t(), [Poller.kafka_record(), ...]}

  @typep timer :: :settle | :sweep
  @typep deadline :: integer | :infinity

  # Acks go straight to the engine and send no message, so the stage has to look for itself.
  @intervals %{settle: 10, sweep: 500}

  @doc "The options of a stage. `own` adds to them, or changes their fields."
  @spec schema(Options.schema()) :: Options.schema()
  def schema(own) do
    shared = [
      notify: [
        type: {:or, [:pid, :name]},
        doc: """
        A process that gets `{producer_pid, notification}` for `:assigned`, `:revoking`,
        `:unassigned` and `:caught_up`.
        """
      ],
      drain: [default: 5000],
      stuck_after: [
        doc: """
        When a partition's oldest record stays unacked for this many milliseconds, that is logged,
        and all that has been unacked for as long is delivered again.
        """
      ]
    ]

    Settings.schema(Keyword.merge(shared, own))
  end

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
      stalls: Stalls.new(settings.stuck_after)
    }
  end

  @doc "A negative `demand` takes some back, perhaps before GenStage has passed it on."
  @spec ask(t, integer) :: t
  def ask(source, demand), do: %{source | demand: source.demand + demand}

  @doc "Takes as many waiting records as were asked for, from the partitions in turn."
  @spec take(t) :: {[run], t}
  def take(%{stopping?: true} = source), do: {[], source}

  def take(source) do
    case take_runs(source.feeds, source.demand, []) do
      {[], feeds, _demand} -> {[], %{source | feeds: feeds}}
      {runs, feeds, demand} -> {runs, arm(%{source | feeds: feeds, demand: demand}, :sweep)}
    end
  end

  @doc "Delivers all that is unacked again, since a stage that may have held some of it is gone."
  @spec redeliver(t) :: t
  def redeliver(source) do
    for {_partition, feed} <- Feeds.all(source.feeds), reduce: source do
      source -> source |> redeliver(feed, 0) |> elem(1)
    end
  end

  @doc "Has a stage deliver records of one port again, each after its back-off."
  @spec retry(pid, Native.port_id(), [Retries.failure()]) :: :ok
  def retry(stage, port, failures) do
    send(stage, {__MODULE__, {:failed, port, failures}})
    :ok
  end

  @doc "How often a record that is being emitted has failed before."
  @spec pop_failures(t, Poller.kafka_record()) :: {non_neg_integer, t}
  def pop_failures(source, record) do
    {failures, retries} = Retries.pop(source.retries, record.port, record.offset)
    {failures, %{source | retries: retries}}
  end

  @spec retrying?(t, Feed.t()) :: boolean
  def retrying?(source, feed), do: Retries.any?(source.retries, feed.port)

  @doc "Emits nothing more. The member stays in its group, and acks still count."
  @spec halt(t) :: t
  def halt(source), do: %{source | stopping?: true}

  @doc "Halts, and replies `:ok` after the last ack, or else `{:error, :timeout}`."
  @spec drain(t, GenServer.from(), timeout | nil) :: t
  def drain(source, from, timeout) do
    drains = [{from, deadline(timeout || source.drain)} | source.drains]
    settle(%{halt(source) | drains: drains})
  end

  @doc "Waits for the acks that can still come, commits and leaves. For `terminate/2`."
  @spec stop(t) :: :ok
  def stop(source) do
    await_acks(source, deadline(source.drain))
    _ = Poller.stop(source.poller)
    :ok
  end

  @doc "Takes in a message of the stage. One that is not for the source changes nothing."
  @spec handle_info(t, term) :: {:ok, t} | {:stop, term}
  def handle_info(%{poller: poller} = source, {poller, {:feed, feed}}),
    do: {:ok, %{source | feeds: Feeds.put(source.feeds, feed)}}

  def handle_info(%{poller: poller} = source, {poller, notification}) do
    if to = source.notify && GenServer.whereis(source.notify),
      do: send(to, {self(), notification})

    {:ok, notified(source, notification)}
  end

  def handle_info(source, {__MODULE__, {:failed, port, failures}}) do
    {retries, waits} = Retries.put(source.retries, port, failures)

    for {time, offsets} <- waits,
        do: Process.send_after(self(), {__MODULE__, {:due, port, offsets}}, time, abs: true)

    {:ok, arm(%{source | retries: retries}, :sweep)}
  end

  def handle_info(source, {__MODULE__, {:due, port, offsets}}),
    do: {:ok, %{source | retries: Retries.release(source.retries, port, offsets)}}

  def handle_info(source, {__MODULE__, timer}) when is_map_key(@intervals, timer) do
    source = %{source | timers: Map.delete(source.timers, timer)}
    {:ok, if(timer == :settle, do: settle(source), else: sweep(source))}
  end

  # Exits are trapped only to commit before going down, so they have their usual effect.
  def handle_info(%{poller: poller}, {:EXIT, pid, reason})
      when pid == poller or reason != :normal,
      do: {:stop, reason}

  def handle_info(source, _other), do: {:ok, source}

  defp take_runs(feeds, demand, runs) when demand <= 0, do: {Enum.reverse(runs), feeds, demand}

  defp take_runs(feeds, demand, runs) do
    case Feeds.take(feeds, demand) do
      {:empty, feeds} ->
        {Enum.reverse(runs), feeds, demand}

      {records, feed, feeds} ->
        Feed.started(feed, records)
        take_runs(feeds, demand - length(records), [{feed, records} | runs])
    end
  end

  defp notified(source, {:revoking, partitions}) do
    revoking = Map.merge(source.revoking, Map.take(Feeds.all(source.feeds), partitions))
    settle(%{source | feeds: Feeds.drop(source.feeds, partitions), revoking: revoking})
  end

  defp notified(source, {:unassigned, partitions}) do
    revoking = Map.drop(source.revoking, partitions)
    %{source | feeds: Feeds.drop(source.feeds, partitions), revoking: revoking}
  end

  defp notified(source, _other), do: source

  defp redeliver(source, feed, age) do
    {count, feed} = Feed.redeliver(feed, age)
    {count, %{source | feeds: Feeds.replace(source.feeds, feed)}}
  end

  # The engine would wait out the deadline for records that are here, and that nobody will ack.
  defp settle(source) do
    {busy, done} = Enum.split_with(source.revoking, fn {_, feed} -> awaited?(source, feed) end)
    if done != [], do: Server.release(source.poller, Enum.map(done, &elem(&1, 0)))
    source = %{source | revoking: Map.new(busy), drains: answer_drains(source)}
    if busy == [] and source.drains == [], do: source, else: arm(source, :settle)
  end

  defp answer_drains(%{drains: []}), do: []

  defp answer_drains(source) do
    result = if awaits_acks?(source), do: {:error, :timeout}, else: :ok
    {over, rest} = Enum.split_with(source.drains, &(result == :ok or past?(elem(&1, 1))))
    Enum.each(over, fn {from, _deadline} -> GenServer.reply(from, result) end)
    rest
  end

  defp sweep(source) do
    feeds = Map.values(Feeds.all(source.feeds))
    {stalled, stalls} = Stalls.check(source.stalls, Enum.map(feeds, & &1.port), now())
    source = %{source | stalls: stalls, retries: Retries.prune(source.retries)}

    source =
      for feed <- feeds, feed.port in stalled, awaited?(source, feed), reduce: source do
        source -> redeliver_stalled(source, feed)
      end

    # With nothing unacked there is no timer, so that the stage can hibernate.
    if Stalls.watching?(stalls), do: arm(source, :sweep), else: source
  end

  defp redeliver_stalled(source, feed) do
    {count, source} = redeliver(source, feed, source.stalls.patience)

    if count > 0 do
      Logger.warning(
        "KafkaClient pipeline: topic #{feed.topic} partition #{feed.partition} has #{count} " <>
          "records whose acks are overdue; delivering them again"
      )
    end

    source
  end

  defp await_acks(%{poller: poller} = source, deadline) do
    if awaits_acks?(source) and not past?(deadline) do
      receive do
        {sender, _} = message when sender in [poller, __MODULE__] ->
          {:ok, source} = handle_info(source, message)
          await_acks(source, deadline)
      after
        @intervals.settle -> await_acks(source, deadline)
      end
    end

    :ok
  end

  defp awaits_acks?(source) do
    feeds = Map.values(source.revoking) ++ Map.values(Feeds.all(source.feeds))
    Enum.any?(feeds, &awaited?(source, &1))
  end

  # Whether some of the feed's unacked records are downstream, as opposed to waiting here.
  defp awaited?(source, feed) do
    {out, _first} = Native.outstanding(feed.port)
    out > length(feed.held) + Retries.waiting(source.retries, feed.port)
  end

  defp arm(%{timers: timers} = source, timer) when is_map_key(timers, timer), do: source

  defp arm(source, timer) do
    reference = Process.send_after(self(), {__MODULE__, timer}, @intervals[timer])
    %{source | timers: Map.put(source.timers, timer, reference)}
  end

  defp deadline(:infinity), do: :infinity
  defp deadline(timeout), do: now() + timeout

  defp past?(deadline), do: deadline != :infinity and deadline <= now()

  defp now, do: System.monotonic_time(:millisecond)
end
