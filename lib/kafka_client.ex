defmodule KafkaClient do
  @moduledoc """
  A Kafka client whose engine is Rust inside the VM.

  | To | Use |
  |---|---|
  | Handle each partition's records in a process of its own | `KafkaClient.Consumer` |
  | Get records as messages, and ack them yourself | `KafkaClient.Consumer.Poller` |
  | Enumerate records | `KafkaClient.Consumer.Stream` |
  | Feed a pipeline | `KafkaClient.GenStageProducer`, `KafkaClient.BroadwayProducer` |
  | Write records | `KafkaClient.Producer` |
  | Manage topics and groups | `KafkaClient.Admin` |
  """

  @type topic :: String.t()
  @type partition :: non_neg_integer
  @type topic_partition :: {topic, partition}
  @type offset :: non_neg_integer

  @typedoc "Milliseconds since 1970, or -1 for a record in the oldest format, which has no time."
  @type timestamp :: integer

  @typedoc "Java's keys and their values, or a function that returns them."
  @type params :: %{optional(String.t() | atom) => term} | [{String.t() | atom, term}] | (-> term)

  @typedoc "The state of a consumer group. Only KIP-848 groups are `:assigning` or `:reconciling`."
  @type consumer_state ::
          :stable
          | :empty
          | :dead
          | :preparing_rebalance
          | :completing_rebalance
          | :assigning
          | :reconciling
          | :unknown
end
