defmodule KafkaClient.Consumer.Topics do
  @moduledoc false
  # Topic names as persistent terms, which no message and no garbage collection copies. Otherwise
  # the name is a fifth of each small record.

  # Erasing a persistent term makes every process collect, so names stay, and their number is bound.
  @most 1000

  @spec setup() :: :ok
  def setup do
    with nil <- :persistent_term.get(__MODULE__, nil),
         do: :persistent_term.put(__MODULE__, :atomics.new(1, []))

    :ok
  end

  @doc "An equal name, which is shared unless too many are."
  @spec share(KafkaClient.topic()) :: KafkaClient.topic()
  def share(topic) do
    key = {__MODULE__, topic}

    with nil <- :persistent_term.get(key, nil) do
      if :atomics.add_get(:persistent_term.get(__MODULE__), 1, 1) <= @most,
        do: :persistent_term.put(key, topic)

      :persistent_term.get(key, topic)
    end
  end
end
