defmodule KafkaClient.Test.History.Progress do
  @moduledoc """
  Judges recovery. After a healing, each producer owes an acknowledged send, and each group a
  delivery from each partition. A party's time runs from when it has work: from the healing, or
  from the first send or written record after it. The next fault cancels what is not yet overdue.
  """

  alias KafkaClient.Test.History.Groups

  # `owing` maps a party to the time since which it has had work, or to nil.
  defstruct [
    :limit,
    :parties,
    :groups,
    owing: %{},
    unresolved: %{},
    written: %{},
    read: %{},
    anomalies: []
  ]

  def check([], _log, _limit), do: []

  def check(events, log, limit) do
    duties = Groups.duties(Enum.map(events, &elem(&1, 1)), log)

    producers =
      for {_time, {:sending, producer, _values}} <- events, uniq: true, do: {:producer, producer}

    parties = producers ++ for({group, tp} <- duties, do: {:group, group, tp})

    state = %__MODULE__{
      limit: limit,
      parties: parties,
      groups: Enum.group_by(duties, &elem(&1, 1), &elem(&1, 0))
    }

    {ended, _event} = List.last(events)

    state = Enum.reduce(events, state, fn {time, event}, state -> step(event, time, state) end)
    Enum.reverse(settle_all(state, ended).anomalies)
  end

  defp step(:fault, time, state), do: settle_all(state, time)

  defp step(:healed, time, state) do
    owing = Map.new(state.parties, &{&1, state.owing[&1] || if(work?(state, &1), do: time)})
    %{state | owing: owing}
  end

  defp step({:sending, producer, values}, time, state) do
    state = %{state | unresolved: Enum.into(values, state.unresolved, &{&1, producer})}
    start_clock(state, {:producer, producer}, time)
  end

  defp step({:sent, value, {:ok, tp, offset}}, time, state) do
    {producer, state} = pop_in(state.unresolved[value])

    state =
      settle(%{state | written: raise_to(state.written, tp, offset)}, {:producer, producer}, time)

    for group <- Map.get(state.groups, tp, []),
        work?(state, {:group, group, tp}),
        reduce: state do
      state -> start_clock(state, {:group, group, tp}, time)
    end
  end

  defp step({:sent, value, _result}, _time, state),
    do: %{state | unresolved: Map.delete(state.unresolved, value)}

  defp step({:delivered, {group, _member}, entries}, time, state) do
    for {tp, offset, _value} <- entries, reduce: state do
      state ->
        settle(
          %{state | read: raise_to(state.read, {group, tp}, offset)},
          {:group, group, tp},
          time
        )
    end
  end

  defp step(_other, _time, state), do: state

  defp work?(state, {:producer, producer}), do: producer in Map.values(state.unresolved)

  defp work?(state, {:group, group, tp}),
    do: Map.get(state.written, tp, -1) > Map.get(state.read, {group, tp}, -1)

  defp start_clock(state, party, time),
    do: %{state | owing: Map.replace_lazy(state.owing, party, &(&1 || time))}

  defp settle_all(state, time),
    do: Enum.reduce(Map.keys(state.owing), state, &settle(&2, &1, time))

  defp settle(state, party, time) do
    {since, state} = pop_in(state.owing[party])

    if since && time - since > state.limit,
      do: %{
        state
        | anomalies: [
            {:no_progress, %{party: party, since: since, waited: time - since}} | state.anomalies
          ]
      },
      else: state
  end

  defp raise_to(offsets, key, offset), do: Map.update(offsets, key, offset, &max(&1, offset))
end
