defmodule KafkaClient.Pipeline.Drains do
  @moduledoc false
  # What waits for a stage's last acks: partitions that are being revoked, and callers of `drain`.
  #
  # While anything waits, the stage gets `{Drains, :settle}` messages, which are for `woken/1`.

  alias KafkaClient.Consumer.{Feed, Feeds}
  alias KafkaClient.Deadline
  alias KafkaClient.Pipeline.Redelivery

  defstruct revoking: %{}, callers: [], timer?: false

  @type t :: %__MODULE__{
          revoking: %{KafkaClient.topic_partition() => Feed.t()},
          callers: [{GenServer.from(), Deadline.t()}],
          timer?: boolean
        }

  @doc "The milliseconds between looks at the acks, which send no message."
  @spec interval() :: pos_integer
  def interval, do: 10

  @spec revoke(t, %{KafkaClient.topic_partition() => Feed.t()}) :: t
  def revoke(drains, feeds), do: %{drains | revoking: Map.merge(drains.revoking, feeds)}

  @spec forget(t, [KafkaClient.topic_partition()]) :: t
  def forget(drains, partitions), do: %{drains | revoking: Map.drop(drains.revoking, partitions)}

  @doc "The caller gets `:ok` after the last ack, or else `{:error, :timeout}`."
  @spec add_caller(t, GenServer.from(), timeout) :: t
  def add_caller(drains, from, timeout),
    do: %{drains | callers: [{from, Deadline.new(timeout)} | drains.callers]}

  @spec woken(t) :: t
  def woken(drains), do: %{drains | timer?: false}

  @doc "Answers the callers whose wait is over, and returns the partitions that can be given up."
  @spec settle(t, Feeds.t(), Redelivery.t()) :: {[KafkaClient.topic_partition()], t}
  def settle(drains, feeds, redelivery) do
    {busy, done} =
      Enum.split_with(drains.revoking, fn {_, feed} ->
        Redelivery.downstream?(redelivery, feed)
      end)

    drains = %{drains | revoking: Map.new(busy), callers: answer(drains, feeds, redelivery)}
    {Enum.map(done, &elem(&1, 0)), arm(drains)}
  end

  @doc "Whether any ack can still come."
  @spec awaits_acks?(t, Feeds.t(), Redelivery.t()) :: boolean
  def awaits_acks?(drains, feeds, redelivery) do
    feeds = Map.values(drains.revoking) ++ Map.values(Feeds.all(feeds))
    Enum.any?(feeds, &Redelivery.downstream?(redelivery, &1))
  end

  defp answer(%{callers: []}, _feeds, _redelivery), do: []

  defp answer(drains, feeds, redelivery) do
    result = if awaits_acks?(drains, feeds, redelivery), do: {:error, :timeout}, else: :ok

    {over, rest} =
      Enum.split_with(drains.callers, &(result == :ok or Deadline.past?(elem(&1, 1))))

    Enum.each(over, fn {from, _deadline} -> GenServer.reply(from, result) end)
    rest
  end

  defp arm(%{timer?: true} = drains), do: drains
  defp arm(%{callers: []} = drains) when drains.revoking == %{}, do: drains

  defp arm(drains) do
    Process.send_after(self(), {__MODULE__, :settle}, interval())
    %{drains | timer?: true}
  end
end
