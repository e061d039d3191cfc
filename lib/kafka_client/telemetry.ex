defmodule KafkaClient.Telemetry do
  @moduledoc false
  # The only module that talks to `:telemetry`, which a build without Hex may lack.

  @compile {:no_warn_undefined, :telemetry}

  @type event :: [atom]

  @spec execute(event, map, map) :: :ok
  def execute(event, measurements, metadata) do
    if present?(), do: :telemetry.execute([:kafka_client | event], measurements, metadata)
    :ok
  end

  @spec span(event, (-> {result, map})) :: result when result: var
  def span(event, work), do: :telemetry.span([:kafka_client | event], %{}, work)

  @doc "What follows `prefix` in the name of each event that has a handler."
  @spec attached(event) :: [event]
  def attached(prefix) do
    handlers = if present?(), do: :telemetry.list_handlers([:kafka_client | prefix]), else: []
    Enum.map(handlers, &Enum.drop(&1.event_name, length(prefix) + 1))
  end

  # The application loads the module when it starts, so this needs no trip to the code server.
  defp present?, do: function_exported?(:telemetry, :execute, 3)
end
