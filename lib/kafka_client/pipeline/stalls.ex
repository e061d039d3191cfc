defmodule KafkaClient.Pipeline.Stalls do
  @moduledoc false
  # Finds the partitions whose first unacked record has stayed the same for too long.
  #
  # A record's age alone proves nothing: behind a slow consumer with much demand every record gets
  # old, and repeating them all would make it slower still. Partitions share the stages' queues,
  # so a record may also be waiting for its turn while older ones of other partitions are acked.

  alias KafkaClient.Native

  @enforce_keys [:patience]
  defstruct [:patience, firsts: %{}]

  @type t :: %__MODULE__{
          patience: pos_integer,
          firsts: %{Native.port_id() => first}
        }

  @typep first :: %{offset: KafkaClient.offset(), emitted: integer, since: integer}

  # Records that were emitted this close together may be queued in either order.
  @same_time 500

  # The engine looks for stuck offsets once a second, and must report one before it is delivered
  # again, which makes it young.
  @time_to_report 1200

  @spec new(pos_integer) :: t
  def new(patience), do: %__MODULE__{patience: patience}

  @doc "Looks at these ports and forgets all others. A stalled one is given its time anew."
  @spec check(t, [Native.port_id()]) :: {MapSet.t(Native.port_id()), t}
  def check(stalls, ports) do
    now = System.monotonic_time(:millisecond)

    firsts =
      for port <- ports,
          {_out, offset} when offset != nil <- [Native.outstanding(port)],
          into: %{} do
        {port, %{offset: offset, emitted: now - Native.unacked_age(port), since: now}}
      end

    acked = for {port, old} <- stalls.firsts, firsts[port][:offset] != old.offset, do: old.emitted
    oldest_acked = Enum.min(acked, fn -> nil end)

    for {port, first} <- firsts,
        not moving?(stalls.firsts[port], first, oldest_acked),
        reduce: {MapSet.new(), %{stalls | firsts: firsts}} do
      {stalled, next} ->
        since = stalls.firsts[port].since

        if now - since >= stalls.patience + @time_to_report,
          do: {MapSet.put(stalled, port), next},
          else: {stalled, put_in(next.firsts[port].since, since)}
    end
  end

  @doc "Whether anything was unacked at the last check."
  @spec watching?(t) :: boolean
  def watching?(stalls), do: stalls.firsts != %{}

  defp moving?(%{offset: offset}, %{offset: offset} = first, oldest_acked),
    do: oldest_acked != nil and oldest_acked <= first.emitted + @same_time

  defp moving?(_old, _first, _oldest_acked), do: true
end
