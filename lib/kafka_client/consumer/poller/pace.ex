defmodule KafkaClient.Consumer.Poller.Pace do
  @moduledoc false
  # Makes the poller take turns with a quick processor: it sends a chunk, and waits for the last ack.
  #
  # Records that pile up in a mailbox are copied again by each collection, and leave the CPU's cache.
  # Taking turns avoids both, and lets the VM keep the two processes on one scheduler.
  #
  # It must cost a slow processor next to nothing, or one that hands its records to others. So the
  # poller waits only for as long as it has worked, and after a longer wait it sends freely for a while.

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Native

  @enforce_keys [:since, :free_until]
  defstruct [awaited: nil, backlog: :infinity, credit: 0] ++ @enforce_keys

  @typedoc "Times are in microseconds. `backlog` is the processor's mailbox at the last look."
  @type t :: %__MODULE__{
          awaited: Native.port_id() | nil,
          since: integer,
          backlog: non_neg_integer | :infinity,
          credit: non_neg_integer,
          free_until: integer
        }

  # Fewer records are no burden, and a trickle should never be held up.
  @bulk 16

  # The VM's timers go no lower.
  @patience 1000

  # Enough to forgive the kernel for setting a scheduler aside now and then.
  @most_credit 10_000

  # Waiting in vain so takes at most one part in this many of the time.
  @free_factor 20

  @spec new(integer) :: t
  def new(now), do: %__MODULE__{since: now, free_until: now}

  @doc "Whether the poller may send, or else in how many milliseconds to ask again."
  @spec check(t, pid, integer) :: {:go | pos_integer, t}
  def check(%{awaited: nil} = pace, _processor, now), do: {:go, %{pace | since: now}}

  def check(pace, _processor, now) when now - pace.since < @patience,
    do: {div(@patience, 1000), pace}

  def check(pace, processor, now) do
    left = backlog(processor)

    # While the processor is working through its mailbox, waiting costs nothing.
    if left > 0 and left < pace.backlog,
      do: check(%{pace | since: now, backlog: left}, processor, now),
      else: check(acked(pace, pace.awaited, now), processor, now)
  end

  @doc "Call it before these records are sent. The engine then reports the ack of the last."
  @spec expect(t, [Poller.kafka_record()]) :: t
  def expect(pace, records) when length(records) < @bulk or pace.since < pace.free_until, do: pace

  def expect(pace, records) do
    %{port: port, offset: offset} = List.last(records)
    Native.report_ack(port, offset)
    %{pace | awaited: port, backlog: :infinity}
  end

  @doc "Call it once the poller's turn is over."
  @spec sent(t, integer) :: t
  def sent(%{awaited: nil} = pace, _now), do: pace

  def sent(pace, now),
    do: %{pace | since: now, credit: min(pace.credit + now - pace.since, @most_credit)}

  @spec acked(t, Native.port_id(), integer) :: t
  def acked(%{awaited: port} = pace, port, now) do
    # A poller with nothing to send may hear of the ack after hours, which it did not spend waiting.
    credit = max(pace.credit - (now - pace.since), -@most_credit)
    %{pace | awaited: nil, credit: max(credit, 0), free_until: now - credit * @free_factor}
  end

  def acked(pace, _port_given_up_on, _now), do: pace

  defp backlog(processor) do
    case node(processor) == node() and Process.info(processor, :message_queue_len) do
      {:message_queue_len, length} -> length
      _gone_or_remote -> 0
    end
  end
end
