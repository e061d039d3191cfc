defmodule KafkaClient.Pipeline.Dispatcher do
  @moduledoc false
  # A `GenStage.Dispatcher` that serves the highest demand first, and takes back the demand of a
  # consumer that leaves.
  #
  # `GenStage.DemandDispatcher` lets that demand stand. What is emitted for it goes to GenStage's
  # buffer, where later records overtake it, and where it stays if none follow.

  @typedoc "Demand that was taken back. A dispatcher has no other way to tell its stage at once."
  @type withdrawn :: :atomics.atomics_ref()

  @typep t :: {%{reference => {pid, non_neg_integer}}, withdrawn}

  @spec new_withdrawn() :: withdrawn
  def new_withdrawn, do: :atomics.new(1, [])

  @doc "The demand that was taken back since the last call."
  @spec pop_withdrawn(withdrawn) :: non_neg_integer
  def pop_withdrawn(withdrawn), do: :atomics.exchange(withdrawn, 1, 0)

  @spec init(withdrawn: withdrawn) :: {:ok, t}
  def init(withdrawn: withdrawn), do: {:ok, {%{}, withdrawn}}

  @spec subscribe(keyword, {pid, reference}, t) :: {:ok, 0, t}
  def subscribe(_options, {pid, ref}, {consumers, withdrawn}),
    do: {:ok, 0, {Map.put(consumers, ref, {pid, 0}), withdrawn}}

  @spec ask(pos_integer, {pid, reference}, t) :: {:ok, pos_integer, t}
  def ask(more, {_pid, ref}, {consumers, withdrawn}) do
    {pid, demand} = consumers[ref]
    {:ok, more, {%{consumers | ref => {pid, demand + more}}, withdrawn}}
  end

  @spec cancel({pid, reference}, t) :: {:ok, 0, t}
  def cancel({_pid, ref}, {consumers, withdrawn}) do
    {{_pid, demand}, consumers} = Map.pop!(consumers, ref)
    :atomics.add(withdrawn, 1, demand)
    {:ok, 0, {consumers, withdrawn}}
  end

  @spec dispatch([term], non_neg_integer, t) :: {:ok, [term], t}
  def dispatch([], _count, state), do: {:ok, [], state}

  def dispatch(events, count, {consumers, withdrawn} = state) do
    case Enum.max_by(consumers, fn {_ref, {_pid, demand}} -> demand end, fn -> nil end) do
      {ref, {pid, demand}} when demand > 0 ->
        {share, rest} = if count <= demand, do: {events, []}, else: Enum.split(events, demand)
        _ = Process.send(pid, {:"$gen_consumer", {self(), ref}, share}, [:noconnect])
        consumers = %{consumers | ref => {pid, max(demand - count, 0)}}
        dispatch(rest, max(count - demand, 0), {consumers, withdrawn})

      _no_demand ->
        {:ok, events, state}
    end
  end

  @spec info(term, t) :: {:ok, t}
  def info(message, state) do
    send(self(), message)
    {:ok, state}
  end
end
