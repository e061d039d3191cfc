defmodule KafkaClient.Pipeline.Routes do
  @moduledoc false
  # Chooses each Broadway message's processor and batch processor.
  #
  # Broadway divides a number by a stage's concurrency. A message carries that number, so it cannot
  # change in flight. A partition gets the lowest one that no producer of the pipeline is using,
  # which spreads any assignment evenly over any concurrency; a hash would not.

  @type ordering :: :partition | :key | :none
  @type route :: non_neg_integer | :key
  @type t :: {pipeline :: reference, %{KafkaClient.topic_partition() => route}} | :key | :none

  @spec new(ordering, reference) :: t
  def new(:partition, pipeline), do: {pipeline, %{}}
  def new(ordering, _pipeline), do: ordering

  @doc "Follows the poller's notifications."
  @spec update(t, term) :: t
  def update({pipeline, routes}, {:assigned, partitions}) do
    {claimed, _next} =
      Enum.map_reduce(partitions, 0, fn partition, from ->
        route = claim(pipeline, from)
        {{partition, route}, route + 1}
      end)

    {pipeline, Enum.into(claimed, routes)}
  end

  def update({pipeline, routes}, {:unassigned, partitions}) do
    {freed, routes} = Map.split(routes, partitions)
    for {_, route} <- freed, do: Registry.unregister(KafkaClient.Registry, key(pipeline, route))
    {pipeline, routes}
  end

  def update(routes, _notification), do: routes

  @spec fetch!(t, KafkaClient.topic_partition()) :: route
  def fetch!({_pipeline, routes}, partition), do: Map.fetch!(routes, partition)
  def fetch!(:key, _partition), do: :key
  def fetch!(:none, _partition), do: 0

  @doc "A record with no key has no order to keep, so those are spread."
  @spec of_record(route, binary | nil, KafkaClient.offset()) :: non_neg_integer
  def of_record(:key, key, offset), do: :erlang.phash2(key || offset)
  def of_record(route, _key, _offset), do: route

  @doc "The `:partition_by` function. A pushed or transformed message may have any metadata."
  @spec of_message(map) :: non_neg_integer
  def of_message(%{metadata: %{route: route}}) when is_integer(route) and route >= 0, do: route

  def of_message(%{metadata: %{topic: topic, partition: partition}}),
    do: :erlang.phash2({topic, partition})

  def of_message(_message), do: 0

  # The registry frees a number when its producer dies.
  defp claim(pipeline, route) do
    case Registry.register(KafkaClient.Registry, key(pipeline, route), nil) do
      {:ok, _registry} -> route
      {:error, {:already_registered, _producer}} -> claim(pipeline, route + 1)
    end
  end

  defp key(pipeline, route), do: {:route, pipeline, route}
end
