defmodule KafkaClient.Application do
  @moduledoc false

  use Application

  @impl true
  def start(_type, _args) do
    # Otherwise thousands of partitions could each take a batch, and hold it while a module loads.
    _ = :code.ensure_modules_loaded([:telemetry | Application.spec(:kafka_client, :modules)])
    KafkaClient.Consumer.Topics.setup()

    children = [
      # Holds each consumer's poller, each producer's buffer and each pipeline's routes.
      {Registry, keys: :unique, name: KafkaClient.Registry},
      KafkaClient.Tokens
    ]

    Supervisor.start_link(children, strategy: :one_for_one)
  end
end
