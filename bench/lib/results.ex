defmodule Bench.Results do
  @moduledoc "The samples of a run, with the machine and the versions that gave them."

  alias Bench.{Cell, Measure, Stats}

  @type row :: %{
          contender: atom,
          ours?: boolean,
          settings: keyword,
          samples: [Measure.sample()],
          errors: [String.t()]
        }
  @type cell :: %{
          name: String.t(),
          size: pos_integer,
          metrics: [Measure.metric()],
          targets: [Cell.target()],
          rows: [row]
        }
  @type t :: %{setup: [{String.t(), String.t()}], cells: [cell]}

  @libraries ~w(kafka_client brod kafka_protocol erlkaf broadway_kafka broadway gen_stage)a

  @spec new(Bench.Broker.t()) :: t
  def new(broker) do
    [_, cpu] = Regex.run(~r/model name\s*: (.*)/, File.read!("/proc/cpuinfo")) || [nil, "unnamed"]

    setup = [
      {"CPU", "#{cpu}, #{System.schedulers_online()} cores"},
      {"Elixir", "#{System.version()} on OTP #{System.otp_release()}"},
      {"Kafka", broker.version}
    ]

    versions =
      for app <- @libraries,
          _loaded = Application.load(app),
          version = Application.spec(app, :vsn),
          do: {"#{app}", "#{version}"}

    %{setup: setup ++ versions, cells: []}
  end

  @spec write!(t, Path.t()) :: :ok
  def write!(results, path) do
    File.mkdir_p!(Path.dirname(path))
    File.write!(path, :io_lib.format(~c"~tp.~n", [results]) |> to_string())
  end

  @spec read!(Path.t()) :: t
  def read!(path) do
    case :file.consult(path) do
      {:ok, [results]} -> results
      {:error, reason} -> Mix.raise("cannot read #{path}: #{:file.format_error(reason)}")
    end
  end

  @doc "The rows that have figures. One failed round voids them all."
  @spec measured(cell) :: [row]
  def measured(cell), do: Enum.filter(cell.rows, &(&1.errors == []))

  @spec values(row, Measure.metric()) :: [number]
  def values(row, metric), do: Enum.map(row.samples, &Map.fetch!(&1, metric))

  @doc "The median of the samples; for memory, which is a peak, their maximum."
  @spec figure(row, Measure.metric()) :: number
  def figure(row, :rss_mb), do: Enum.max(values(row, :rss_mb))
  def figure(row, metric), do: Stats.median(values(row, metric))
end
