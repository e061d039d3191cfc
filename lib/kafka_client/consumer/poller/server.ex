defmodule KafkaClient.Consumer.Poller.Server do
  @moduledoc false
  # The process that owns a Rust consumer, and passes on what it has.
  #
  # With `delivery: :feeds`, which the other kinds of consumer use, the processor gets
  # `{:feed, feed}` in place of records.

  use GenServer

  alias KafkaClient.{Engine, Native}
  alias KafkaClient.Consumer.{Feed, Heap, Settings}
  alias KafkaClient.Consumer.Poller.Pace

  @enforce_keys [:client, :processor, :delivery, :binaries, :turns, :pace]
  defstruct [last_load: 0] ++ @enforce_keys

  @type t :: %__MODULE__{
          client: Native.client() | nil,
          processor: pid,
          delivery: :records | :batches | :feeds,
          binaries: :copied | :shared,
          turns: :queue.queue(Feed.t()),
          pace: Pace.t(),
          last_load: Heap.load()
        }

  # The engine gives up on its brokers sooner. This is for an engine that does not answer at all.
  @stop_timeout 4800

  # This many single messages, with the heaps at both ends, fit a core's own cache.
  @burst 128

  @doc "An idle process would keep its last records' binaries, as nothing makes it collect them."
  @spec process_options(GenServer.name() | nil) :: GenServer.options()
  def process_options(name), do: [hibernate_after: 5000] ++ if(name, do: [name: name], else: [])

  @doc "Starts a poller that feeds the caller, which then answers to the poller's control calls."
  @spec start_link_for_caller(Settings.t()) :: pid
  def start_link_for_caller(settings) do
    {:ok, poller} = GenServer.start_link(__MODULE__, for_caller(settings), process_options(nil))
    {:ok, _} = Registry.register(KafkaClient.Registry, {:poller, self()}, poller)
    poller
  end

  @doc """
  Starts a poller under the settings' name that feeds the caller. With no link, a caller that traps
  exits gets no stray message. The monitor is there from the start, since it may fail at once.
  """
  @spec start_monitor_for_caller(Settings.t()) :: {pid, reference}
  def start_monitor_for_caller(%{name: name} = settings) do
    {settings, options} = {for_caller(settings), process_options(nil)}

    started =
      cond do
        name == nil -> :gen_server.start_monitor(__MODULE__, settings, options)
        is_atom(name) -> :gen_server.start_monitor({:local, name}, __MODULE__, settings, options)
        true -> :gen_server.start_monitor(name, __MODULE__, settings, options)
      end

    case started do
      {:ok, poller_and_monitor} -> poller_and_monitor
      {:error, reason} -> exit(reason)
    end
  end

  defp for_caller(settings), do: Map.merge(settings, %{processor: self(), delivery: :feeds})

  @doc "Calls a poller, or the poller of a consumer or stage without involving that process."
  @spec call(GenServer.server(), term) :: term
  def call(server, request) do
    case Registry.lookup(KafkaClient.Registry, {:poller, GenServer.whereis(server)}) do
      [{_owner, poller}] -> GenServer.call(poller, {:control, request}, :infinity)
      [] -> GenServer.call(server, {:control, request}, :infinity)
    end
  end

  @doc "Passes on a control call that reached the poller's owner, as one from another node does."
  @spec forward(pid, term, GenServer.from()) :: :ok
  def forward(poller, request, from), do: GenServer.cast(poller, {:control, request, from})

  @spec release(pid, [KafkaClient.topic_partition()]) :: :ok
  def release(poller, partitions), do: GenServer.cast(poller, {:release, partitions})

  @impl true
  def init(settings) do
    Process.flag(:trap_exit, true)
    Process.monitor(settings.processor)
    client = Native.consumer_start(settings.config, settings.subscriptions, settings)
    fields = Map.merge(settings, %{client: client, turns: :queue.new(), pace: Pace.new(now())})
    {:ok, struct(__MODULE__, fields)}
  end

  @impl true
  def handle_call({:control, request}, from, state) do
    control(request, from, state.client)
    serve(state)
  end

  @impl true
  def handle_cast({:control, request, from}, state),
    do: handle_call({:control, request}, from, state)

  def handle_cast({:release, partitions}, state) do
    Native.consumer_release(state.client, partitions)
    serve(state)
  end

  @impl true
  def handle_info({:engine, {:ready, port, topic, partition}}, state) do
    feed = Feed.new(port, {topic, partition}, state.binaries)
    serve(%{state | turns: :queue.in(feed, state.turns)})
  end

  def handle_info({:engine, {:acked, port}}, state),
    do: serve(%{state | pace: Pace.acked(state.pace, port, now())})

  def handle_info({:engine, {:notify, notification}}, state) do
    send(state.processor, {self(), notification})
    serve(state)
  end

  def handle_info({:engine, message}, state) do
    case Engine.handle(message, :consumer) do
      :ok -> serve(state)
      {:stop, reason} -> {:stop, reason, %{state | client: nil}}
    end
  end

  def handle_info({:DOWN, _, :process, processor, reason}, %{processor: processor} = state),
    do: {:stop, reason, state}

  # Exits are trapped only to commit before going down, so they have their usual effect.
  def handle_info({:EXIT, _, reason}, state) when reason != :normal, do: {:stop, reason, state}
  def handle_info(_other, state), do: serve(state)

  @impl true
  def terminate(_reason, %{client: nil}), do: :ok

  def terminate(_reason, state) do
    Native.consumer_stop(state.client)

    Engine.await_stop(@stop_timeout, fn message ->
      unless elem(message, 0) in [:ready, :acked, :notify], do: Engine.handle(message, :consumer)
    end)
  end

  defp control(:commit, from, client), do: Native.consumer_commit(client, from)
  defp control(:stats, from, client), do: Native.consumer_stats(client, from)
  defp control({:subscribe, to}, from, client), do: Native.consumer_subscribe(client, from, to)
  defp control({:seek, key, to}, from, client), do: Native.consumer_seek(client, from, key, to)

  defp control({:set_paused, partitions, paused?}, from, client),
    do: Native.consumer_set_paused(client, from, partitions, paused?)

  defp control({:release, partitions}, from, client) do
    Native.consumer_release(client, partitions)
    GenServer.reply(from, :ok)
  end

  # One turn at a time, so that other partitions and calls get theirs.
  defp serve(state) do
    with {{:value, feed}, turns} <- :queue.out(state.turns),
         {:go, pace} <- Pace.check(state.pace, state.processor, now()) do
      {:noreply, take_turn(Feed.watch(feed), %{state | turns: turns, pace: pace}), 0}
    else
      {:empty, _turns} -> {:noreply, state}
      {wait, pace} -> {:noreply, %{state | pace: pace}, wait}
    end
  end

  defp take_turn(feed, %{delivery: :feeds} = state) do
    {passed, kept} =
      cond do
        :delivery in feed.watched -> Feed.take_parcel(feed)
        # A seek may have closed it while it waited for its turn.
        Feed.open?(feed) -> {feed, %{feed | ready?: false}}
        true -> {nil, %{feed | ready?: false}}
      end

    if passed, do: send(state.processor, {self(), {:feed, passed}})
    requeue(state, kept)
  end

  defp take_turn(feed, state) do
    state = Heap.with_room(state.last_load, fn -> deliver(feed, state) end)
    %{state | pace: Pace.sent(state.pace, now())}
  end

  defp deliver(feed, %{delivery: delivery} = state) do
    {records, feed} = Feed.take_chunk(feed, if(delivery == :records, do: @burst, else: :infinity))
    pace = Pace.expect(state.pace, records)
    send_records(records, delivery, state.processor)
    requeue(%{state | pace: pace, last_load: Heap.load(records)}, feed)
  end

  defp requeue(state, %{ready?: false}), do: state
  defp requeue(state, feed), do: %{state | turns: :queue.in(feed, state.turns)}

  defp send_records([], _delivery, _to), do: :ok
  defp send_records(records, :batches, to), do: send(to, {self(), {:records, records}})

  defp send_records([record | records], :records, to) do
    send(to, {self(), {:record, record}})
    send_records(records, :records, to)
  end

  defp now, do: System.monotonic_time(:microsecond)
end
