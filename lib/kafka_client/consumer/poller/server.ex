defmodule KafkaClient.Consumer.Poller.Server do
  @moduledoc false
  # The process that owns a Rust consumer, and passes on what it has.

  use GenServer

  alias KafkaClient.{Engine, Native}
  alias KafkaClient.Consumer.Poller.Delivery
  alias KafkaClient.Consumer.Settings

  @enforce_keys [:client, :processor, :delivery]
  defstruct @enforce_keys

  @type t :: %__MODULE__{client: Native.client() | nil, processor: pid, delivery: Delivery.t()}

  # The engine gives up on its brokers sooner. This is for an engine that does not answer at all.
  @stop_timeout 4800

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

    {:ok,
     %__MODULE__{client: client, processor: settings.processor, delivery: Delivery.new(settings)}}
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
  def handle_info({:engine, {:ready, port, topic, partition}}, state),
    do: serve(%{state | delivery: Delivery.ready(state.delivery, port, {topic, partition})})

  def handle_info({:engine, {:acked, port}}, state),
    do: serve(%{state | delivery: Delivery.acked(state.delivery, port)})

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

  # After every message, so that neither calls nor partitions can starve the other.
  defp serve(state) do
    {delivery, timeout} = Delivery.serve(state.delivery)
    {:noreply, %{state | delivery: delivery}, timeout}
  end
end
