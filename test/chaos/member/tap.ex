defmodule KafkaClient.Test.Chaos.Member.Tap do
  @moduledoc """
  Records what a pipeline's producer notifies and emits, in the producer's own order.

  Later stages cannot do that. They run side by side, lose records when they are killed, and may
  still hold some after their partition has gone.
  """

  alias KafkaClient.Test.History

  @doc "Gives a member's place a `:tap`, unless it has one. That takes `{producer, notification}`."
  def attach(%{world: world, group: group} = place),
    do: Map.put_new_lazy(place, :tap, fn -> spawn_link(fn -> listen(world, group) end) end)

  @doc "Taps all that is sent by the process that `start` spawns, from its first message on."
  def trace(tap, start) do
    :erlang.trace(self(), true, [:send, :set_on_first_spawn, tracer: tap])
    result = start.()
    :erlang.trace(self(), false, [:all])
    result
  end

  defp listen(world, group) do
    receive do
      message ->
        with {producer, notification} <- read(message),
             do: History.notified(world.history, {group, producer}, notification)
    end

    listen(world, group)
  end

  defp read({:trace, producer, _send, {:"$gen_consumer", _from, records}, _to})
       when is_list(records),
       do: {producer, {:records, records}}

  defp read({:trace, producer, _send, {producer, notification}, _to}),
    do: {producer, notification}

  defp read({producer, notification}), do: {producer, notification}
  defp read(_other_trace), do: nil
end
