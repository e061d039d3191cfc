defmodule KafkaClient.Consumer.Feeds do
  @moduledoc false
  # The feeds of a process that reads many partitions, served in turn so that none starves.

  alias KafkaClient.Consumer.{Batch, Feed}

  @enforce_keys [:feeds, :turns]
  defstruct @enforce_keys

  @typedoc "A partition has a turn exactly while its feed is pending."
  @type t :: %__MODULE__{
          feeds: %{KafkaClient.topic_partition() => Feed.t()},
          turns: :queue.queue(KafkaClient.topic_partition())
        }

  @spec new() :: t
  def new, do: %__MODULE__{feeds: %{}, turns: :queue.new()}

  @doc "Takes in a feed from the poller."
  @spec put(t, Feed.t()) :: t
  def put(%{feeds: feeds, turns: turns}, feed) do
    key = Feed.key(feed)
    old = feeds[key]
    turns = if old && Feed.pending?(old), do: turns, else: :queue.in(key, turns)
    %__MODULE__{feeds: Map.put(feeds, key, Feed.merge(old, feed)), turns: turns}
  end

  @spec drop(t, [KafkaClient.topic_partition()]) :: t
  def drop(%{feeds: feeds, turns: turns}, partitions) do
    feeds = Map.drop(feeds, partitions)
    %__MODULE__{feeds: feeds, turns: :queue.filter(&is_map_key(feeds, &1), turns)}
  end

  @spec all(t) :: %{KafkaClient.topic_partition() => Feed.t()}
  def all(%{feeds: feeds}), do: feeds

  @doc "Replaces a partition's feed with one that has had records removed."
  @spec replace(t, Feed.t()) :: t
  def replace(%{feeds: feeds, turns: turns}, feed) do
    key = Feed.key(feed)
    ended? = Feed.pending?(feeds[key]) and not Feed.pending?(feed)
    turns = if ended?, do: :queue.delete(key, turns), else: turns
    %__MODULE__{feeds: %{feeds | key => feed}, turns: turns}
  end

  @spec pending?(t) :: boolean
  def pending?(%{turns: turns}), do: not :queue.is_empty(turns)

  @doc "Takes up to `most` records from the next partition that has any."
  @spec take(t, pos_integer | :infinity) :: {Batch.t(), Feed.t(), t} | {:empty, t}
  def take(%{feeds: feeds} = state, most) do
    case :queue.out(state.turns) do
      {:empty, _} ->
        {:empty, state}

      {{:value, key}, turns} ->
        {batch, feed} = Feed.take(Map.fetch!(feeds, key), most)
        turns = if Feed.pending?(feed), do: :queue.in(key, turns), else: turns
        state = %__MODULE__{feeds: %{feeds | key => feed}, turns: turns}
        if batch.count == 0, do: take(state, most), else: {batch, feed, state}
    end
  end
end
