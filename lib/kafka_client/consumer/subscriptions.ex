defmodule KafkaClient.Consumer.Subscriptions do
  @moduledoc false
  # Checks subscriptions, partitions and positions, and puts them in the one form the engine reads.

  alias KafkaClient.{Native, Options}

  @type position :: :default | :earliest | :latest | {:offset | :timestamp, non_neg_integer}

  @int32 0..0x7FFFFFFF
  @int64 0..0x7FFFFFFFFFFFFFFF

  @spec new!(term) :: reference
  def new!(subscriptions) when is_list(subscriptions) do
    {patterns, topics} = Enum.split_with(subscriptions, &is_struct(&1, Regex))

    case Native.subscriptions(Enum.map(topics, &topic!/1), Enum.map(patterns, &pattern!/1)) do
      {:ok, subscriptions} -> subscriptions
      {:error, error} -> raise ArgumentError, ":subscriptions: " <> error.message
    end
  end

  def new!(other), do: invalid!(":subscriptions", "a list", other)

  @spec partitions!(term) :: [KafkaClient.topic_partition()]
  def partitions!(list) when is_list(list), do: Enum.map(list, &partition!/1)
  def partitions!(other), do: invalid!("partitions", "a list of {topic, partition}", other)

  @spec partition!(term) :: KafkaClient.topic_partition()
  def partition!({topic, number}), do: {name!(topic), number!(number)}
  def partition!(other), do: invalid!("a partition", "{topic, partition}", other)

  @spec position!(term) :: position
  def position!(nil), do: :default

  def position!(position) do
    {tag, value} =
      with bare when not is_tuple(bare) or tuple_size(bare) != 2 <- position, do: {:offset, bare}

    case {Options.integer(value, @int64), Options.cast(position, {:in, [:earliest, :latest]})} do
      {{:ok, number}, _} when tag in [:offset, :timestamp] ->
        {tag, number}

      {_, {:ok, edge}} ->
        edge

      _ ->
        allowed = "an offset, {:offset, n}, {:timestamp, ms}, :earliest, :latest or nil"
        invalid!("a position", allowed, position)
    end
  end

  defp topic!({topic, :all, position}), do: {name!(topic), nil, position!(position)}
  defp topic!({topic, number, position}), do: {name!(topic), number!(number), position!(position)}
  defp topic!({topic, number}), do: topic!({topic, number, nil})
  defp topic!(topic) when is_binary(topic), do: topic!({topic, :all, nil})

  defp topic!(other) do
    allowed = "a topic, {topic, partition}, {topic, partition | :all, position} or a Regex"
    invalid!("each of :subscriptions", allowed, other)
  end

  defp name!(topic) do
    name = if is_binary(topic), do: String.trim(topic), else: ""

    if name =~ ~r/\A[a-zA-Z0-9._-]{1,249}\z/,
      do: name,
      else: invalid!("a topic", ~s(1 to 249 ASCII letters, digits, ".", "_" or "-"), topic)
  end

  defp number!(number) do
    case Options.integer(number, @int32) do
      {:ok, number} -> number
      :error -> invalid!("a partition number", "an integer from 0", number)
    end
  end

  # No other modifier changes what a pattern finds in one line of ASCII.
  defp pattern!(regex) do
    # Letters or atoms, by Elixir version.
    modifiers = regex |> Regex.opts() |> List.wrap() |> Enum.flat_map(&letters/1)

    cond do
      ?x in modifiers or :extended in modifiers -> invalid!("a Regex", "without `x`", regex)
      ?i in modifiers or :caseless in modifiers -> "(?i)" <> Regex.source(regex)
      true -> Regex.source(regex)
    end
  end

  defp letters(modifier), do: if(is_binary(modifier), do: to_charlist(modifier), else: [modifier])

  @spec invalid!(String.t(), String.t(), term) :: no_return
  defp invalid!(subject, allowed, value),
    do: raise(ArgumentError, "#{subject} must be #{allowed}, got: #{inspect(value)}")
end
