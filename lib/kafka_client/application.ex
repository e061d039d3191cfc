defmodule KafkaClient.Application do
  @moduledoc false

  use Application

  @impl true
  def start(_type, _args) do
    _ = Code.ensure_loaded(:telemetry)
    KafkaClient.Consumer.Topics.setup()

    children = [
      # Holds each consumer's poller, each producer's buffer and each pipeline's routes.
      {Registry, keys: :unique, name: KafkaClient.Registry},
      KafkaClient.Tokens
    ]

    Supervisor.start_link(children, strategy: :one_for_one)
  end
end
