defmodule KafkaClient.Telemetry do
  @moduledoc false
  # The only module that talks to `:telemetry`, which a build without Hex may lack.

  @compile {:no_warn_undefined, :telemetry}

  @type event :: [atom]
  @type emitter :: {function, event, config :: term} | :unheard | event

  @spec execute(event, map, map) :: :ok
  def execute(event, measurements, metadata) do
    if present?(), do: :telemetry.execute([:kafka_client | event], measurements, metadata)
    :ok
  end

  @doc """
  An emitter for each event under `prefix` that has a handler now. Finding a handler costs ten
  times as much as calling it, so if there is just one, the emitter holds it.
  """
  @spec emitters(event) :: %{event => emitter}
  def emitters(prefix) do
    handlers = if present?(), do: :telemetry.list_handlers([:kafka_client | prefix]), else: []

    for %{event_name: [_ | event] = name} = handler <- handlers, reduce: %{} do
      found ->
        Map.update(found, event, {handler.function, name, handler.config}, fn _ -> event end)
    end
  end

  @spec span(event, (-> {result, map})) :: result when result: var
  def span(event, work), do: :telemetry.span([:kafka_client | event], %{}, work)

  # The application loads the module when it starts, so this needs no trip to the code server.
  defp present?, do: function_exported?(:telemetry, :execute, 3)
end
