defmodule KafkaClient.Test.History.Groups do
  @moduledoc "Splits a history by group and partition, and has `Partition` judge each part."

  alias KafkaClient.Test.History.Partition

  def check(events, log) do
    offsets = Enum.group_by(log, &elem(&1, 0), &elem(&1, 1))
    tps = Map.keys(offsets)
    steps = events |> Enum.flat_map(&steps(&1, tps)) |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))

    results =
      for {group, tp} = key <- Enum.uniq(Map.keys(steps) ++ duties(events, log)) do
        result = Partition.check(Map.get(steps, key, []), Map.get(offsets, tp, []))
        place = fn {kind, details} -> {kind, Map.merge(details, %{group: group, tp: tp})} end
        %{result | anomalies: Enum.map(result.anomalies, place)}
      end

    counts =
      for key <- [:deliveries, :redeliveries],
          into: %{},
          do: {key, results |> Enum.map(& &1[key]) |> Enum.sum()}

    {Enum.flat_map(results, & &1.anomalies), counts}
  end

  @doc "Each `{group, tp}` that has records to read: every partition of a topic that the group was assigned."
  def duties(events, log) do
    partitions = for {tp, _offset, _value} <- log, uniq: true, do: tp

    topics =
      for {:assigned, {group, _member}, tps} <- events,
          {topic, _} <- tps,
          uniq: true,
          do: {group, topic}

    for {group, topic} <- topics, {^topic, _} = tp <- partitions, do: {group, tp}
  end

  defp steps({:redelivering, consumer}, tps), do: steps({:redelivering, consumer, tps})
  defp steps(event, _tps), do: steps(event)

  defp steps({kind, {group, member}, tps}) when kind in [:assigned, :unassigned, :redelivering],
    do: for(tp <- tps, do: {{group, tp}, {kind, member}})

  defp steps({kind, {group, member}, entries}) when kind in [:delivered, :acking, :retrying] do
    for {tp, offsets} <- Enum.group_by(entries, &elem(&1, 0), &elem(&1, 1)),
        do: {{group, tp}, {kind, member, offsets}}
  end

  defp steps({:seeking, {group, member}, tp, offset}),
    do: [{{group, tp}, {:seeking, member, offset}}]

  defp steps({:committed, group, offsets}),
    do: for({tp, offset} <- offsets, do: {{group, tp}, {:committed, offset}})

  defp steps(_other), do: []
end
