defmodule KafkaClient.Telemetry do
  @moduledoc false
  # The only module that talks to `:telemetry`, which a build without Hex may lack.

  @compile {:no_warn_undefined, :telemetry}

  @type event :: [atom]

  # Listing an event's handlers costs as much as executing it some dozens of times.
  @bulk 32

  @spec execute(event, map, map) :: :ok
  def execute(event, measurements, metadata) do
    if present?(), do: :telemetry.execute([:kafka_client | event], measurements, metadata)
    :ok
  end

  @doc """
  Returns a function that emits `event`, for about `count` uses in a row. Finding a handler costs
  ten times as much as calling it, so if there is just one, it is found once.
  """
  @spec emitter(event, non_neg_integer) :: (map, map -> term)
  def emitter(event, count) do
    name = [:kafka_client | event]

    case count >= @bulk and handlers(name) do
      [] -> fn _measurements, _metadata -> :ok end
      [%{event_name: ^name, function: fun, config: config}] -> &call(fun, name, &1, &2, config)
      _few_uses_or_many_handlers -> &execute(event, &1, &2)
    end
  end

  @spec span(event, (-> {result, map})) :: result when result: var
  def span(event, work), do: :telemetry.span([:kafka_client | event], %{}, work)

  @doc "What follows `prefix` in the name of each event that has a handler."
  @spec attached(event) :: [event]
  def attached(prefix) do
    Enum.map(handlers([:kafka_client | prefix]), &Enum.drop(&1.event_name, length(prefix) + 1))
  end

  defp handlers(prefix), do: if(present?(), do: :telemetry.list_handlers(prefix), else: [])

  defp call(handler, name, measurements, metadata, config) do
    handler.(name, measurements, metadata, config)
  catch
    # It fails again there, and is reported and detached as usual.
    _kind, _reason -> :telemetry.execute(name, measurements, metadata)
  end

  # The application loads the module when it starts, so this needs no trip to the code server.
  defp present?, do: function_exported?(:telemetry, :execute, 3)
end
