defmodule KafkaClient.Admin.Arguments do
  @moduledoc false
  # Checks an admin call's arguments, and puts them in the form that the engine reads.

  import KafkaClient.Arguments, only: [integer!: 3, partition!: 2, position!: 1, refuse!: 3]

  alias KafkaClient.{Options, Params}

  @int16 0x7FFF
  @int32 0x7FFFFFFF

  @topic_schema [
    partitions: [type: :any],
    replication_factor: [type: :any],
    configs: [type: :any]
  ]

  @spec name!(term) :: String.t()
  def name!(name) do
    if is_binary(name) and byte_size(name) <= @int16 and String.valid?(name),
      do: name,
      else: refuse!("the name of a topic or group", "a string of at most #{@int16} bytes", name)
  end

  @spec names!(term) :: [String.t()]
  def names!(names), do: names |> each!("a list of names", &name!/1) |> Enum.uniq()

  @spec partitions!(term) :: [KafkaClient.topic_partition()]
  def partitions!(partitions), do: each!(partitions, "a list of partitions", &partition!/1)

  @spec group_partitions!(term) :: [{String.t(), [KafkaClient.topic_partition()]}]
  def group_partitions!(groups),
    do: pairs!(groups, "groups with their partitions", &name!/1, &partitions!/1)

  @spec counts!(term) :: [{String.t(), pos_integer}]
  def counts!(counts), do: pairs!(counts, "topics with their counts", &name!/1, &count!/1)

  @spec positions!(term) :: [{KafkaClient.topic_partition(), KafkaClient.Arguments.position()}]
  def positions!(positions),
    do: pairs!(positions, "partitions with their positions", &partition!/1, &position!/1)

  @spec new_topics!(term) :: [{String.t(), integer | nil, integer | nil, [{binary, binary}]}]
  def new_topics!(topics), do: each!(topics, "a list of topics", &new_topic!/1)

  defp new_topic!({name, options}) when is_list(options) do
    %{partitions: count, replication_factor: factor, configs: configs} =
      Options.validate!(options, @topic_schema)

    count = if count != nil, do: count!(count)
    factor = if factor != nil, do: integer!(factor, 1..@int16, "a replication factor")
    {name!(name), count, factor, Params.pairs!(configs, :configs)}
  end

  defp new_topic!({name, count}), do: new_topic!({name, partitions: count})
  defp new_topic!(name), do: new_topic!({name, []})

  defp partition!(partition), do: partition!(partition, &name!/1)

  defp count!(count), do: integer!(count, 1..@int32, "a count of partitions")

  defp pairs!(pairs, what, check_key, check_value) do
    each!(pairs, "a map of " <> what, fn
      {key, value} -> {check_key.(key), check_value.(value)}
      _other -> refuse!("the argument", "a map of " <> what, pairs)
    end)
  end

  defp each!(items, what, check) do
    if Enumerable.impl_for(items),
      do: Enum.map(items, check),
      else: refuse!("the argument", what, items)
  end
end
