defmodule KafkaClient.Test.Chaos.Schedule do
  @moduledoc """
  Turns a seed into rounds of faults. A round's faults overlap: one that hits the cluster, and up
  to two that hit clients. Only one broker is ever away, so Kafka itself has no excuse for a loss.
  """

  # Dealt like cards, so that a long run has every kind. The repeats set the mix.
  @cluster_deck ~w(broker_kill broker_kill broker_freeze broker_freeze broker_freeze rolling_restart
                   broker_outage leader_move leader_move leader_move coordinator_move
                   coordinator_move coordinator_move partition_added partition_added)a
  @client_deck ~w(mid_frame_cut mid_frame_cut silent_drop silent_drop stall refusal member_kill
                  processor_kill member_stop seek)a

  # The other faults leave a connection or a member silent, which only a timeout can end, or need a
  # short `metadata.max.age.ms`, or can cut off a member's leave.
  @closing ~w(broker_kill rolling_restart broker_outage leader_move coordinator_move mid_frame_cut
              refusal)a

  @rounds_of_an_outage 3

  @doc """
  Rounds with `count` faults in all. A fault has a `:kind`, the milliseconds `:after` the round's
  start at which it begins, and the `:seed` from which it picks its victims and its length.
  With `:default` timeouts there are only faults that close connections or move leaders.
  """
  def new(seed, count, timeouts) do
    :rand.seed(:exsss, seed)
    clients = @client_deck |> deal(timeouts) |> Enum.take(count)

    cluster =
      @cluster_deck |> deal(timeouts) |> Stream.flat_map(&with_sequel/1) |> Enum.take(2 * count)

    rounds(cluster, clients, count)
  end

  @doc "The kinds of these rounds' faults, with their counts."
  def tally(rounds), do: rounds |> Enum.concat() |> Enum.frequencies_by(& &1.kind)

  @doc "Whether a round needs all brokers, and so ends an outage."
  def hits_cluster?(round), do: Enum.any?(round, &(&1.kind in @cluster_deck))

  @doc "Every kind of fault."
  def kinds, do: Enum.uniq(@cluster_deck ++ @client_deck)

  defp deal(deck, :default), do: deck |> Enum.filter(&(&1 in @closing)) |> deal(:short)
  defp deal(deck, :short), do: Stream.repeatedly(fn -> shuffle(deck) end) |> Stream.concat()

  # From one seed, `Enum.shuffle/1` gives opposite orders in Elixir 1.14 and 1.19.
  defp shuffle(deck), do: Enum.sort_by(deck, fn _kind -> :rand.uniform() end)

  defp with_sequel(:broker_outage),
    do: [[:broker_outage] | List.duplicate([], @rounds_of_an_outage)]

  defp with_sequel(kind), do: [[kind]]

  defp rounds(_cluster, _clients, 0), do: []

  defp rounds([first | cluster], clients, count) do
    {others, clients} = Enum.split(clients, Enum.random(1..2))
    kinds = Enum.take(first ++ others, count)
    faults = for kind <- kinds, do: %{kind: kind, after: Enum.random(0..800), seed: draw()}
    [faults | rounds(cluster, clients, count - length(kinds))]
  end

  defp draw, do: :rand.uniform(1_000_000_000)
end
