defmodule KafkaClient.Test.Chaos.Member do
  @moduledoc """
  A place in a group, filled again whenever a fault ends its client. Any other end is an anomaly.

  The modules under this one are the styles of client. Each takes its time over records, so that a
  fault always finds some that are delivered and not acked.
  """

  use GenServer

  alias KafkaClient.Test.Chaos.Board

  @doc "Takes the `:world`, `:group` and `:options`, and adds the `:poller` and whatever else it needs."
  @callback start(place :: map) :: map

  @doc "Stops the client in order."
  @callback stop(place :: map) :: term

  @doc "Has a client running again, now that its poller is dead."
  @callback revive(place :: map) :: map

  @doc "Kills a process that holds records, and has a client running again."
  @callback kill_processor(place :: map) :: map

  def start_link(world, group, style, options),
    do: GenServer.start_link(__MODULE__, {style, %{world: world, group: group, options: options}})

  @doc "Does a `:member_kill`, `:processor_kill` or `:member_stop`, with this seed for `:rand`."
  def hit(member, kind, seed), do: GenServer.call(member, {kind, seed}, :infinity)

  @doc "The poller inside a consumer or a stage, or `nil` before it has one."
  def poller_of(owner),
    do: Enum.find_value(Registry.lookup(KafkaClient.Registry, {:poller, owner}), &elem(&1, 1))

  @doc "Kills a process, and waits for its end."
  def kill(pid) do
    Process.exit(pid, :kill)
    await_exit(pid)
  end

  def await_exit(pid) do
    monitor = Process.monitor(pid)
    receive do: ({:DOWN, ^monitor, _, _, _} -> :ok)
  end

  @impl true
  def init({style, place}) do
    Process.flag(:trap_exit, true)
    {:ok, watch(style, style.start(place))}
  end

  @impl true
  def handle_call({kind, seed}, _from, %{style: style, place: place} = state) do
    :rand.seed(seed)
    place = suffer(kind, style, place)

    # A pipeline must keep its poller when it loses a processor.
    if kind == :processor_kill and place.poller == state.place.poller do
      {:reply, :ok, %{state | place: place}}
    else
      Process.demonitor(state.monitor, [:flush])
      {:reply, :ok, watch(style, place)}
    end
  end

  @impl true
  def handle_info({:DOWN, _monitor, :process, _poller, reason}, %{style: style, place: place}) do
    Board.complain(place.world.board, :client_exit, %{group: place.group, reason: reason})
    {:noreply, watch(style, style.revive(place))}
  end

  def handle_info(_exit_or_notification, state), do: {:noreply, state}

  @impl true
  def terminate(_reason, state), do: state.style.stop(state.place)

  defp suffer(:processor_kill, style, place), do: style.kill_processor(place)

  defp suffer(:member_stop, style, place) do
    style.stop(place)
    style.start(place)
  end

  # A poller that is killed neither commits nor leaves.
  defp suffer(:member_kill, style, place) do
    kill(place.poller)
    style.revive(place)
  end

  defp watch(style, place),
    do: %{style: style, place: place, monitor: Process.monitor(place.poller)}
end
