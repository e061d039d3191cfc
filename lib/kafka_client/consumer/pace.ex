defmodule KafkaClient.Consumer.Pace do
  @moduledoc false
  # Makes a poller or a stage take turns with a quick receiver: it sends a chunk, and waits for the
  # last ack.
  #
  # Records that pile up in a mailbox are copied again by each collection, and leave the CPU's cache.
  # Taking turns avoids both, and lets the VM keep the two processes on one scheduler.
  #
  # It must cost a slow receiver next to nothing, or one that hands its records to others. So the
  # sender waits only for as long as it has worked, and after a longer wait it sends freely for a while.

  alias KafkaClient.Consumer.{Batch, Heap}
  alias KafkaClient.Native

  @enforce_keys [:since, :free_until]
  defstruct [awaited: nil, backlog: :infinity, credit: 0] ++ @enforce_keys

  @typedoc "Times are in microseconds. `backlog` is the receiver's mailbox at the last look."
  @type t :: %__MODULE__{
          awaited: Native.port_id() | nil,
          since: integer,
          backlog: non_neg_integer | :infinity,
          credit: non_neg_integer,
          free_until: integer
        }

  # Fewer records are no burden unless they are large, and a trickle should never be held up.
  @bulk 16
  @bulk_load 128

  # The VM's timers go no lower.
  @patience 1000

  # Enough to forgive the kernel for setting a scheduler aside now and then.
  @most_credit 10_000

  # Waiting in vain so takes at most one part in this many of the time.
  @free_factor 20

  @spec new(integer) :: t
  def new(now), do: %__MODULE__{since: now, free_until: now}

  @doc "Whether it may send, or else in how many milliseconds to ask again."
  @spec check(t, pid, integer) :: {:go | pos_integer, t}
  def check(%{awaited: nil} = pace, _receiver, now), do: {:go, %{pace | since: now}}

  def check(pace, _receiver, now) when now - pace.since < @patience,
    do: {div(@patience, 1000), pace}

  def check(pace, receiver, now) do
    left = backlog(receiver)

    # While the receiver is working through its mailbox, waiting costs nothing.
    if left > 0 and left < pace.backlog,
      do: check(%{pace | since: now, backlog: left}, receiver, now),
      else: check(acked(pace, pace.awaited, now), receiver, now)
  end

  @doc "Call it before these records are sent. The engine then reports the ack of the last."
  @spec expect(t, Batch.t()) :: t
  def expect(pace, _batch) when pace.since < pace.free_until, do: pace

  def expect(pace, batch) do
    if batch.count >= @bulk or Heap.load(batch) >= @bulk_load do
      [%{port: port} | _] = batch.records
      Native.report_ack(port, batch.last)
      %{pace | awaited: port, backlog: :infinity}
    else
      pace
    end
  end

  @doc "Call it once the sender's turn is over."
  @spec sent(t, integer) :: t
  def sent(%{awaited: nil} = pace, _now), do: pace

  def sent(pace, now),
    do: %{pace | since: now, credit: min(pace.credit + now - pace.since, @most_credit)}

  @spec acked(t, Native.port_id(), integer) :: t
  def acked(%{awaited: port} = pace, port, now) do
    # A sender with nothing to send may hear of the ack after hours, which it did not spend waiting.
    credit = max(pace.credit - (now - pace.since), -@most_credit)
    %{pace | awaited: nil, credit: max(credit, 0), free_until: now - credit * @free_factor}
  end

  def acked(pace, _port_given_up_on, _now), do: pace

  defp backlog(receiver) do
    case node(receiver) == node() and Process.info(receiver, :message_queue_len) do
      {:message_queue_len, length} -> length
      _gone_or_remote -> 0
    end
  end
end
