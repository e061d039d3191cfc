defmodule KafkaClient.Producer.Server do
  @moduledoc false
  # The producer's process. It owns the engine's client, hands out results, and holds the senders
  # that wait for room. Records do not pass through it otherwise.

  use GenServer

  require Logger

  alias KafkaClient.{Config, Engine, Native}
  alias KafkaClient.Producer.{Intake, Results}

  @enforce_keys [:client, :max_block, :delivery_timeout]
  defstruct @enforce_keys ++ [waiting: :queue.new(), running?: true]

  # Past the delivery timeout, for the last results to arrive.
  @stop_margin 5000

  @spec start_link(Config.t(), GenServer.name() | nil) :: GenServer.on_start()
  def start_link(config, name) do
    # A batch's callbacks fit in this heap, and a backlog of results stays out of its collections.
    memory = [min_heap_size: 100_000, message_queue_data: :off_heap]
    GenServer.start_link(__MODULE__, config, spawn_opt: memory, name: name)
  end

  @impl true
  def init(config) do
    Process.flag(:trap_exit, true)
    {client, max_block, delivery_timeout} = Native.producer_start(config)
    Intake.register(client)
    {:ok, %__MODULE__{client: client, max_block: max_block, delivery_timeout: delivery_timeout}}
  end

  @impl true
  def handle_call(:client, _from, state), do: {:reply, state.client, state}

  def handle_call(:metrics, from, state) do
    Native.producer_metrics(state.client, from)
    {:noreply, state}
  end

  def handle_call({:partitions, topic}, from, state) do
    Native.producer_partitions(state.client, from, topic)
    {:noreply, state}
  end

  def handle_call({:await_room, append}, from, state) do
    timer = Process.send_after(self(), :admit, state.max_block)
    {:noreply, admit(%{state | waiting: :queue.in({from, append, timer}, state.waiting)})}
  end

  @impl true
  def handle_info({:engine, message}, state) do
    case handle_engine(message, state.client) do
      :ok -> {:noreply, admit(state)}
      {:stop, reason} -> {:stop, reason, %{state | running?: false}}
    end
  end

  def handle_info(:admit, state), do: {:noreply, admit(state)}

  # A callback may link to anything, and what becomes of that is not the producer's concern.
  def handle_info({:EXIT, _from, _reason}, state), do: {:noreply, state}

  def handle_info(message, state) do
    Logger.warning("KafkaClient producer: unexpected message #{inspect(message, limit: 5)}")
    {:noreply, state}
  end

  @impl true
  def terminate(_reason, %{running?: false}), do: :ok

  def terminate(_reason, state) do
    Native.producer_stop(state.client)
    admit(state)
    Engine.await_stop(state.delivery_timeout + @stop_margin, &handle_engine(&1, state.client))
  end

  defp handle_engine({:results, partition, charge, callbacks, result}, client) do
    # First, so that whoever hears of a result finds its room free.
    Native.producer_release(client, charge)
    Results.deliver(partition, callbacks, result)
  end

  defp handle_engine(message, _client), do: Engine.handle(message, :producer)

  # All wait equally long, so the first in line is also the first whose time is up.
  defp admit(state) do
    with {{:value, {from, append, timer}}, rest} <- :queue.out(state.waiting),
         result = append.(),
         true <- result != :full or Process.read_timer(timer) == false do
      Process.cancel_timer(timer, async: true, info: false)
      GenServer.reply(from, with(:full <- result, do: {:error, :buffer_size_exceeded}))
      admit(%{state | waiting: rest})
    else
      _nobody_or_no_room -> state
    end
  end
end
