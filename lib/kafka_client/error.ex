defmodule KafkaClient.Error do
  @moduledoc """
  What went wrong: a `:reason` to match on and a `:message` to read.

  It is the exit reason of a client that cannot go on, the result of a control call that failed,
  and the `:error` in telemetry metadata. `:topic`, `:partition` and `:offset` are set when the
  error concerns them.

  | Reason | Meaning |
  |---|---|
  | `:invalid_option` | A setting or an argument is not allowed. |
  | `:unreachable`, `:disconnected`, `:timeout` | A broker cannot be reached, or stopped answering. |
  | `:protocol`, `:unsupported` | The peer is not Kafka, or is too old for what was asked. |
  | `:tls`, `:authentication` | The handshake or the login failed. |
  | `:corrupt_batch`, `:oversized_batch` | A record batch cannot be read. |
  | `:no_offset` | There is no usable offset and `auto.offset.reset` is `none`. |
  | `:log_truncated` | The log no longer holds records that were already read. |
  | `:topic_recreated` | A topic was deleted and created again. |
  | `:cluster_changed` | The servers now belong to another cluster. |
  | `:not_assigned` | The call names a partition that the consumer does not have. |
  | `:panic` | The engine has a bug. |

  Any other reason is a broker's error code by name, such as `:group_authorization_failed`.
  """

  @type t :: %__MODULE__{
          reason: atom,
          message: String.t(),
          topic: KafkaClient.topic() | nil,
          partition: KafkaClient.partition() | nil,
          offset: KafkaClient.offset() | nil
        }

  defexception [:reason, :message, :topic, :partition, :offset]
end
