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
  Emits an event for each item. Finding the handler costs ten times as much as calling it, so if
  there is just one, it is found once. Its failures are left to `:telemetry`, which detaches it.
  """
  @spec execute_each(event, [item], (item -> {map, map})) :: :ok when item: var
  def execute_each(event, items, describe) do
    name = [:kafka_client | event]

    left =
      case length(items) >= @bulk and handlers(name) do
        [] -> []
        [%{event_name: ^name} = handler] -> call_each(items, handler, describe)
        _few_items_or_many_handlers -> items
      end

    Enum.each(left, fn item ->
      {measurements, metadata} = describe.(item)
      execute(event, measurements, metadata)
    end)
  end

  @spec span(event, (-> {result, map})) :: result when result: var
  def span(event, work), do: :telemetry.span([:kafka_client | event], %{}, work)

  @doc "What follows `prefix` in the name of each event that has a handler."
  @spec attached(event) :: [event]
  def attached(prefix) do
    Enum.map(handlers([:kafka_client | prefix]), &Enum.drop(&1.event_name, length(prefix) + 1))
  end

  defp handlers(prefix), do: if(present?(), do: :telemetry.list_handlers(prefix), else: [])

  # Returns the items from the first failure on.
  defp call_each(items, %{function: function, event_name: name, config: config}, describe) do
    Enum.drop_while(items, fn item ->
      {measurements, metadata} = describe.(item)

      try do
        function.(name, measurements, metadata, config)
        true
      catch
        _kind, _reason -> false
      end
    end)
  end

  # The application loads the module when it starts, so this needs no trip to the code server.
  defp present?, do: function_exported?(:telemetry, :execute, 3)
end
