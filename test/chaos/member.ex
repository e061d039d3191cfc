defmodule KafkaClient.Test.Chaos.Member do
  @moduledoc """
  A place in a group, filled again whenever a fault ends its client. Any other exit is an anomaly.

  A `:consumer` takes its time over each batch. A `:poller` has a processor that acks late and out
  of order. So a fault always finds records that are delivered and not acked.
  """

  use GenServer

  alias KafkaClient.Consumer
  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Chaos.World
  alias KafkaClient.Test.History

  @longest_work 80
  @latest_ack 400

  def start_link(world, {group, style}, options),
    do: GenServer.start_link(__MODULE__, {world, group, style, options})

  @doc "Ends the client by `:member_kill`, `:processor_kill` or `:member_stop`, and starts another."
  def replace(member, how), do: GenServer.call(member, {:replace, how}, :infinity)

  @impl true
  def init({world, group, style, options}) do
    Process.flag(:trap_exit, true)
    options = [subscriptions: [world.topic], commit_interval: 250, drain: 500] ++ options
    state = %{world: world, group: group, style: style, options: options}
    {:ok, start(state)}
  end

  @impl true
  def handle_call({:replace, how}, _from, state) do
    finish(state, how)
    {:reply, :ok, start(state)}
  end

  @impl true
  def handle_info({:EXIT, client, reason}, %{client: client} = state) do
    World.complain(state.world, :client_exit, %{group: state.group, reason: reason})
    {:noreply, start(state)}
  end

  def handle_info({:EXIT, _processor, _reason}, state), do: {:noreply, state}

  @impl true
  def terminate(_reason, state), do: finish(state, :member_stop)

  defp start(%{world: world} = state) do
    me = {state.group, {state.style, System.unique_integer([:positive, :monotonic])}}
    Map.merge(state, start(state.style, world, me, state.options))
  end

  defp start(:consumer, world, me, options) do
    {:ok, consumer} = Consumer.start_link([handler: &handle(&1, world, me)] ++ options)
    [{_consumer, poller}] = Registry.lookup(KafkaClient.Registry, {:poller, consumer})
    %{client: consumer, poller: poller, processor: consumer}
  end

  defp start(:poller, world, me, options) do
    processor = spawn_link(fn -> process(world, me) end)
    {:ok, poller} = Poller.start_link([processor: processor] ++ options)
    %{client: poller, poller: poller, processor: processor}
  end

  # A poller outlives its processor to commit and leave. Killed itself, it says no goodbye.
  defp finish(%{client: client} = state, how) do
    monitor = Process.monitor(state.poller)

    case how do
      :member_stop -> Poller.stop(client)
      :member_kill -> Process.exit(state.poller, :kill)
      :processor_kill -> Process.exit(state.processor, :kill)
    end

    receive do: ({:DOWN, ^monitor, _, _, _} -> :ok)
    receive do: ({:EXIT, ^client, _reason} -> Process.exit(state.processor, :kill))
  end

  defp handle(notification, world, me) do
    History.notified(world.history, me, notification)

    with {:records, records} <- notification do
      World.mark(world, elem(me, 0), records)
      Process.sleep(:rand.uniform(@longest_work))
      History.acking(world.history, me, records)
    end
  end

  defp process(world, me) do
    receive do
      {:ack, record} ->
        History.acking(world.history, me, record)
        Poller.ack(record)

      {_poller, notification} ->
        History.notified(world.history, me, notification)

        with {:record, record} <- notification do
          World.mark(world, elem(me, 0), [record])
          Process.send_after(self(), {:ack, record}, :rand.uniform(@latest_ack))
        end
    end

    process(world, me)
  end
end
