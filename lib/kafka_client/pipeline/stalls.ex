defmodule KafkaClient.Pipeline.Stalls do
  @moduledoc false
  # Finds the partitions whose first unacked record has stayed the same for too long.
  #
  # A record's age alone proves nothing: behind a slow consumer with much demand every record gets
  # old, and repeating them all would make it slower still.

  alias KafkaClient.Native

  @enforce_keys [:patience]
  defstruct [:patience, firsts: %{}]

  @type t :: %__MODULE__{
          patience: pos_integer,
          firsts: %{Native.port_id() => {KafkaClient.offset(), since :: integer}}
        }

  # The engine looks for stuck offsets once a second, and must report one before it is delivered
  # again, which makes it young.
  @time_to_report 1200

  @spec new(pos_integer) :: t
  def new(patience), do: %__MODULE__{patience: patience}

  @doc "Looks at these ports and forgets all others. A stalled one is given its time anew."
  @spec check(t, [Native.port_id()], integer) :: {MapSet.t(Native.port_id()), t}
  def check(stalls, ports, now) do
    for port <- ports,
        {_out, first} when first != nil <- [Native.outstanding(port)],
        reduce: {MapSet.new(), %{stalls | firsts: %{}}} do
      {stalled, next} ->
        since = since(stalls.firsts[port], first, now)

        if now - since >= stalls.patience + @time_to_report,
          do: {MapSet.put(stalled, port), put_in(next.firsts[port], {first, now})},
          else: {stalled, put_in(next.firsts[port], {first, since})}
    end
  end

  @doc "Whether anything was unacked at the last check."
  @spec watching?(t) :: boolean
  def watching?(stalls), do: stalls.firsts != %{}

  defp since({first, since}, first, _now), do: since
  defp since(_moved_on, _first, now), do: now
end
