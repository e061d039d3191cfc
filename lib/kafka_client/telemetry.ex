defmodule KafkaClient.Telemetry do
  @moduledoc false
  # The only module that talks to `:telemetry`, which a build without Hex may lack.

  @compile {:no_warn_undefined, :telemetry}
  @dialyzer :no_unknown

  @type event :: [atom]

  @spec execute(event, map, map) :: :ok
  def execute(event, measurements, metadata) do
    if present?(), do: :telemetry.execute([:kafka_client | event], measurements, metadata)
    :ok
  end

  # The application loads the module when it starts, so this needs no trip to the code server.
  defp present?, do: function_exported?(:telemetry, :execute, 3)
end
