defmodule Bench.Cell do
  @moduledoc """
  One workload, the contenders that run it, and the targets that they are held to.

  A target is `{contender, metric, goal}`. The goal `{factor, rivals}` asks for a figure that many
  times better than the best rival's; `{:below, limit}` is absolute. The `bursty` contenders
  deliver in waves here, and are timed for longer.
  """

  alias Bench.{Data, Measure}

  @enforce_keys [:name, :contenders]
  defstruct @enforce_keys ++
              [
                measure: Measure.Consume,
                data: %Data{},
                listener: :plain,
                telemetry?: false,
                heartbeat_ms: nil,
                call_size: nil,
                rounds: 3,
                warmup_ms: 300,
                bursty: [],
                targets: []
              ]

  @type target :: {atom, Measure.metric(), {number, [atom]} | {:below, number}}
  @type t :: %__MODULE__{
          name: String.t(),
          contenders: [atom],
          measure: module,
          data: Data.t(),
          listener: :plain | :tls | :delayed,
          telemetry?: boolean,
          heartbeat_ms: pos_integer | nil,
          call_size: pos_integer | nil,
          rounds: pos_integer,
          warmup_ms: pos_integer,
          bursty: [atom],
          targets: [target]
        }

  @doc "Builds a cell. Its contenders are those that its targets name, and those in `:also`."
  @spec new(String.t(), keyword, keyword) :: t
  def new(name, data, fields) do
    {also, fields} = Keyword.pop(fields, :also, [])
    named = Enum.flat_map(Keyword.get(fields, :targets, []), &named/1)
    contenders = Enum.filter(Bench.Contender.names(), &(&1 in named or &1 in also))
    struct!(__MODULE__, [name: name, data: struct!(Data, data), contenders: contenders] ++ fields)
  end

  defp named({contender, _metric, {:below, _limit}}), do: [contender]
  defp named({contender, _metric, {_factor, rivals}}), do: [contender | rivals]
end
