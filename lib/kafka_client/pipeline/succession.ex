defmodule KafkaClient.Pipeline.Succession do
  @moduledoc false
  # A `GenStage.Dispatcher` around another, which lets a restarted consumer take its old place.
  #
  # A successor's subscription can reach the producer before the news of its predecessor's death.
  # `GenStage.PartitionDispatcher` then raises that the partition is taken. So the subscriptions of
  # dead consumers are cancelled here first, and what GenStage later says about them is dropped.
  #
  # The stage gets `{Succession, :consumer_died}` once nothing more can be sent to a dead consumer.

  @typep t :: {module, inner :: term, %{reference => pid | :cancelled}}

  @doc """
  Wraps the dispatcher of the calling stage, as soon as its `init/1` has returned. Broadway refuses
  a producer that names a dispatcher, so this is the only way in. Should GenStage rename these two
  fields, `:sys` leaves the stage as it is.
  """
  @spec install() :: :ok
  def install do
    wrap = fn %{dispatcher_mod: module, dispatcher_state: inner} = stage ->
      %{stage | dispatcher_mod: __MODULE__, dispatcher_state: {module, inner, %{}}}
    end

    # What `:sys.replace_state/2` sends, which a process cannot call on itself.
    send(self(), {:system, {self(), make_ref()}, {:replace_state, wrap}})
    :ok
  end

  @spec init(around: {module, keyword}) :: {:ok, t}
  def init(around: {module, options}) do
    {:ok, inner} = module.init(options)
    {:ok, {module, inner, %{}}}
  end

  @spec subscribe(keyword, {pid, reference}, t) :: {:ok, non_neg_integer, t} | {:error, term}
  def subscribe(options, {pid, ref} = from, state) do
    {freed, {module, inner, consumers}} = cancel_dead(state)

    with {:ok, demand, inner} <- module.subscribe(options, from, inner),
         do: {:ok, freed + demand, {module, inner, Map.put(consumers, ref, pid)}}
  end

  @spec ask(pos_integer, {pid, reference}, t) :: {:ok, non_neg_integer, t}
  def ask(more, {_pid, ref} = from, {module, inner, consumers}) do
    {:ok, demand, inner} =
      if consumers[ref] == :cancelled, do: {:ok, 0, inner}, else: module.ask(more, from, inner)

    {:ok, demand, {module, inner, consumers}}
  end

  @spec cancel({pid, reference}, t) :: {:ok, non_neg_integer, t}
  def cancel({pid, ref} = from, {module, inner, consumers}) do
    if dead?(pid), do: send(self(), {__MODULE__, :consumer_died})

    {:ok, demand, inner} =
      if consumers[ref] == :cancelled, do: {:ok, 0, inner}, else: module.cancel(from, inner)

    {:ok, demand, {module, inner, Map.delete(consumers, ref)}}
  end

  @spec dispatch([term], non_neg_integer, t) :: {:ok, [term], t}
  def dispatch(events, count, {module, inner, consumers}) do
    {:ok, rest, inner} = module.dispatch(events, count, inner)
    {:ok, rest, {module, inner, consumers}}
  end

  @spec info(term, t) :: {:ok, t}
  def info(message, {module, inner, consumers}) do
    {:ok, inner} = module.info(message, inner)
    {:ok, {module, inner, consumers}}
  end

  defp cancel_dead({_module, _inner, consumers} = state) do
    for {ref, pid} when is_pid(pid) <- consumers, dead?(pid), reduce: {0, state} do
      {freed, {module, inner, consumers}} ->
        {:ok, demand, inner} = module.cancel({pid, ref}, inner)
        {freed + demand, {module, inner, %{consumers | ref => :cancelled}}}
    end
  end

  defp dead?(pid), do: node(pid) == node() and not Process.alive?(pid)
end
