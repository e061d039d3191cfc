defmodule KafkaClient.Test.History.Writes do
  @moduledoc "Judges what is in the log against what was sent and what was seen."

  def check(events, log) do
    results = for {:sent, value, result} <- events, into: %{}, do: {value, result}
    acknowledged = for {value, {:ok, tp, offset}} <- results, do: {tp, offset, value}
    delivered = for {:delivered, _consumer, entries} <- events, entry <- entries, do: entry
    read = Enum.uniq(log ++ delivered)
    places = Map.new(log, fn {tp, offset, value} -> {value, {tp, offset}} end)

    conflicts(Enum.uniq(read ++ acknowledged)) ++
      missing(acknowledged, read, places) ++
      unwritten(read, results, places) ++ disorder(events, places)
  end

  defp conflicts(entries) do
    place = fn {tp, offset, _value} -> {tp, offset} end
    value = fn {_tp, _offset, value} -> value end

    for(
      {at, [_, _ | _] = values} <- Enum.group_by(entries, place, value),
      do: {:inconsistent_offsets, %{at: at, values: values}}
    ) ++
      for {value, [_, _ | _] = at} <- Enum.group_by(entries, value, place),
          do: {:duplicate, %{value: value, at: at}}
  end

  defp missing(acknowledged, read, places) do
    furthest =
      Enum.reduce(read, %{}, fn {tp, offset, _value}, furthest ->
        Map.update(furthest, tp, offset, &max(&1, offset))
      end)

    for {tp, offset, value} <- acknowledged, not is_map_key(places, value) do
      kind = if Map.get(furthest, tp, -1) >= offset, do: :lost_write, else: :unseen
      {kind, %{value: value, at: {tp, offset}}}
    end
  end

  defp unwritten(read, results, places) do
    Enum.flat_map(read, fn {tp, offset, value} ->
      case Map.get(results, value, :unknown) do
        :failed ->
          [aborted_read: %{value: value, at: {tp, offset}}]

        :unknown when not is_map_key(places, value) ->
          [phantom_read: %{value: value, at: {tp, offset}}]

        _written ->
          []
      end
    end)
  end

  defp disorder(events, places) do
    landings =
      for {{:sending, producer, values}, call} <- Enum.with_index(events),
          value <- values,
          {tp, offset} <- List.wrap(places[value]),
          do: {{producer, tp}, {call, offset}}

    for {{producer, tp}, sends} <- Enum.group_by(landings, &elem(&1, 0), &elem(&1, 1)),
        {{earlier_call, earlier}, {call, offset}} <- Enum.zip(sends, tl(sends)),
        offset < earlier do
      kind = if call == earlier_call, do: :int_nonmonotonic_send, else: :nonmonotonic_send
      {kind, %{producer: producer, at: {tp, offset}, sent_after: earlier}}
    end
  end
end
