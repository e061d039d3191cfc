defmodule KafkaClient.Application do
  @moduledoc false

  use Application

  @impl true
  def start(_type, _args) do
    _ = Code.ensure_loaded(:telemetry)

    children = [
      # Maps each consumer and stage to its poller, so that control calls never wait for a handler.
      {Registry, keys: :unique, name: KafkaClient.Registry},
      KafkaClient.Tokens
    ]

    Supervisor.start_link(children, strategy: :one_for_one)
  end
end
