defmodule KafkaClient.Consumer.Subscriptions do
  @moduledoc false
  # Checks subscriptions, partitions and positions, and puts them in the one form the engine reads.

  alias KafkaClient.{Arguments, Native}

  @spec new!(term) :: reference
  def new!(subscriptions) when is_list(subscriptions) do
    {patterns, topics} = Enum.split_with(subscriptions, &is_struct(&1, Regex))

    case Native.subscriptions(Enum.map(topics, &topic!/1), Enum.map(patterns, &pattern!/1)) do
      {:ok, subscriptions} -> subscriptions
      {:error, error} -> raise ArgumentError, ":subscriptions: " <> error.message
    end
  end

  def new!(other), do: Arguments.refuse!(":subscriptions", "a list", other)

  @spec partitions!(term) :: [KafkaClient.topic_partition()]
  def partitions!(list) when is_list(list), do: Enum.map(list, &partition!/1)

  def partitions!(other),
    do: Arguments.refuse!("partitions", "a list of {topic, partition}", other)

  @spec partition!(term) :: KafkaClient.topic_partition()
  def partition!(partition), do: Arguments.partition!(partition, &name!/1)

  @spec position!(term) :: :default | Arguments.position()
  def position!(nil), do: :default
  def position!(position), do: Arguments.position!(position)

  defp topic!({topic, :all, position}), do: {name!(topic), nil, position!(position)}

  defp topic!({topic, number, position}) do
    {topic, number} = partition!({topic, number})
    {topic, number, position!(position)}
  end

  defp topic!({topic, number}), do: topic!({topic, number, nil})
  defp topic!(topic) when is_binary(topic), do: topic!({topic, :all, nil})

  defp topic!(other) do
    allowed = "a topic, {topic, partition}, {topic, partition | :all, position} or a Regex"
    Arguments.refuse!("each of :subscriptions", allowed, other)
  end

  defp name!(topic) do
    name = if is_binary(topic), do: String.trim(topic), else: ""
    allowed = ~s(1 to 249 ASCII letters, digits, ".", "_" or "-")

    if name =~ ~r/\A[a-zA-Z0-9._-]{1,249}\z/,
      do: name,
      else: Arguments.refuse!("a topic", allowed, topic)
  end

  # No other modifier changes what a pattern finds in one line of ASCII.
  defp pattern!(regex) do
    # Letters or atoms, by Elixir version.
    modifiers = regex |> Regex.opts() |> List.wrap() |> Enum.flat_map(&letters/1)

    cond do
      ?x in modifiers or :extended in modifiers ->
        Arguments.refuse!("a Regex", "without `x`", regex)

      ?i in modifiers or :caseless in modifiers ->
        "(?i)" <> Regex.source(regex)

      true ->
        Regex.source(regex)
    end
  end

  defp letters(modifier), do: if(is_binary(modifier), do: to_charlist(modifier), else: [modifier])
end
