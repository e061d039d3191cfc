defmodule KafkaClient.Test.History.Partition do
  @moduledoc """
  Judges one group's reading of one partition.

  Offsets have gaps, so positions are ranks: the rank of an offset is how many records of the log
  precede it.
  """

  defstruct [
    :log,
    # The highest commit of the whole history.
    :last_commit,
    :commit,
    # Each seek's offset, and the rank that its member had reached. It excuses one commit that
    # moves back, until a commit passes that rank.
    sought: [],
    # Member => the rank it must get next, or :start.
    owners: %{},
    retries: MapSet.new(),
    # Member => how many more times it may go back; and, while it repeats, the last rank repeated.
    rewinds: %{},
    repeating: %{},
    # Each is {rank below which all are in, ranks above it that are in}.
    acked: {0, MapSet.new()},
    seen: {0, MapSet.new()},
    deliveries: 0,
    redeliveries: 0,
    anomalies: []
  ]

  def check(steps, offsets) do
    commits = for {:committed, offset} <- steps, do: offset

    state = %__MODULE__{
      log: offsets |> Enum.sort() |> List.to_tuple(),
      last_commit: Enum.max(commits, fn -> nil end)
    }

    state = steps |> Enum.reduce(state, &step/2) |> check_all_seen()

    %{
      anomalies: Enum.reverse(state.anomalies),
      deliveries: state.deliveries,
      redeliveries: state.redeliveries
    }
  end

  defp step({:assigned, member}, state), do: put_in(state.owners[member], :start)
  defp step({:unassigned, member}, state), do: %{state | owners: Map.delete(state.owners, member)}

  defp step({:retrying, member, offsets}, state),
    do: %{state | retries: Enum.into(offsets, state.retries, &{member, &1})}

  defp step({:redelivering, member}, state),
    do: %{state | rewinds: Map.update(state.rewinds, member, 1, &(&1 + 1))}

  defp step({:acking, _member, offsets}, state),
    do: %{
      state
      | acked:
          Enum.reduce(ranks(state, offsets), state.acked, fn {_offset, rank}, acked ->
            add(acked, rank)
          end)
    }

  defp step({:seeking, member, offset}, state) do
    rank = rank(state, offset)
    # What a forward seek passes over is owed to nobody, but earlier holes in delivery remain. The
    # commit follows a seek, so no earlier record needs an ack any more.
    reached = Map.get(state.owners, member, :start)
    from = with :start <- reached, do: 0
    skip = &Enum.reduce(&2..(rank - 1)//1, &1, fn skipped, set -> add(set, skipped) end)
    owners = Map.replace(state.owners, member, rank)

    %{
      state
      | owners: owners,
        acked: skip.(state.acked, elem(state.acked, 0)),
        seen: skip.(state.seen, from),
        sought: Enum.sort([{offset, reached} | state.sought], :desc)
    }
  end

  defp step({:committed, offset}, %{acked: {unacked, _}} = state) do
    back? = state.commit != nil and offset < state.commit
    details = %{commit: offset, previous: state.commit}

    excuse = if back?, do: Enum.find(state.sought, &(elem(&1, 0) <= offset))
    passed? = fn {_offset, reached} -> reached != :start and rank(state, offset) > reached end

    %{state | commit: offset, sought: state.sought |> List.delete(excuse) |> Enum.reject(passed?)}
    |> flag(back? and excuse == nil, :commit_rewind, details)
    |> flag(
      rank(state, offset) > unacked,
      :commit_past_unacked,
      Map.put(details, :unacked, offset(state, unacked))
    )
  end

  defp step({:delivered, member, offsets}, state) do
    state =
      flag(state, not is_map_key(state.owners, member), :delivery_after_unassigned, %{
        member: member,
        offsets: offsets
      })

    for {{offset, rank}, index} <- Enum.with_index(ranks(state, offsets)), reduce: state do
      state -> state |> check_order(member, offset, rank, index > 0) |> count(rank)
    end
  end

  defp check_order(state, member, offset, rank, within_call?) do
    expected = state.owners[member]
    details = %{member: member, offset: offset}
    {repeated, repeating} = Map.pop(state.repeating, member)

    advanced = %{
      state
      | owners: Map.replace(state.owners, member, rank + 1),
        repeating: repeating
    }

    cond do
      expected in [nil, rank] ->
        advanced

      expected == :start ->
        flag(advanced, past_commit?(state, rank), :start_past_commit, details)

      rank > expected ->
        kind = if within_call?, do: :int_poll_skip, else: :poll_skip
        flag(advanced, true, kind, Map.put(details, :expected, offset(state, expected)))

      {member, offset} in state.retries ->
        %{state | retries: MapSet.delete(state.retries, {member, offset})}

      repeated != nil and rank > repeated ->
        put_in(state.repeating[member], rank)

      Map.get(state.rewinds, member, 0) > 0 ->
        rewinds = Map.update!(state.rewinds, member, &(&1 - 1))
        %{state | rewinds: rewinds, repeating: Map.put(repeating, member, rank)}

      true ->
        kind = if within_call?, do: :int_nonmonotonic_poll, else: :nonmonotonic_poll
        flag(advanced, true, kind, Map.put(details, :after, offset(state, expected - 1)))
    end
  end

  # Commits are read some time after they are made, so the one in force is known only by its
  # bounds: no right commit passes an unacked record, and none passes the highest one read.
  defp past_commit?(%{acked: {unacked, _}} = state, rank),
    do: rank > unacked or (state.last_commit != nil and rank > rank(state, state.last_commit))

  defp count(state, rank) do
    again = if member?(state.seen, rank), do: 1, else: 0

    %{
      state
      | seen: add(state.seen, rank),
        deliveries: state.deliveries + 1,
        redeliveries: state.redeliveries + again
    }
  end

  defp check_all_seen(%{seen: {first, later}} = state) do
    missing = tuple_size(state.log) - first - MapSet.size(later)
    flag(state, missing > 0, :unseen, %{first: offset(state, first), count: missing})
  end

  defp flag(state, false, _kind, _details), do: state

  defp flag(state, true, kind, details),
    do: %{state | anomalies: [{kind, details} | state.anomalies]}

  defp member?({below, later}, rank), do: rank < below or rank in later

  defp add({below, _later} = set, rank) when rank < below, do: set
  defp add({below, later}, rank), do: settle(below, MapSet.put(later, rank))

  defp settle(below, later),
    do:
      if(below in later, do: settle(below + 1, MapSet.delete(later, below)), else: {below, later})

  # A record that is not in the log has no rank. `Writes` reports it.
  defp ranks(state, offsets),
    do:
      for(
        offset <- offsets,
        rank = rank(state, offset),
        offset(state, rank) == offset,
        do: {offset, rank}
      )

  defp offset(%{log: log}, rank), do: if(rank < tuple_size(log), do: elem(log, rank))

  defp rank(%{log: log}, offset), do: search(log, offset, 0, tuple_size(log))

  defp search(_log, _offset, low, low), do: low

  defp search(log, offset, low, high) do
    middle = div(low + high, 2)

    if elem(log, middle) < offset,
      do: search(log, offset, middle + 1, high),
      else: search(log, offset, low, middle)
  end
end
