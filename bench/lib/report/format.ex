defmodule Bench.Report.Format do
  @moduledoc "The wording of metrics, cells and numbers, shared by the tables and the chart."

  @labels %{
    rate: "records/s",
    cpu_ns: "CPU ns/record",
    rss_mb: "peak RSS MB",
    broker_cores: "broker cores",
    window_ms: "window ms",
    median_ms: "median ms",
    p99_ms: "p99 ms",
    first_record_ms: "ms to first record",
    moved_wait_ms: "ms a moved partition waits",
    repeated: "records repeated",
    idle_ms_per_s: "CPU ms/s"
  }

  @spec label(Bench.Measure.metric()) :: String.t()
  def label(metric), do: Map.fetch!(@labels, metric)

  @spec title(Bench.Results.cell()) :: String.t()
  def title(cell), do: "#{cell.name}, #{number(cell.size)} B values"

  @doc "Three significant digits, with thousands separated."
  @spec number(number) :: String.t()
  def number(value) when is_integer(value),
    do: Regex.replace(~r/\B(?=(\d{3})+$)/, Integer.to_string(value), ",")

  def number(value) when value == 0, do: "0"

  def number(value) do
    case 2 - floor(:math.log10(abs(value))) do
      decimals when decimals > 0 -> :erlang.float_to_binary(value, decimals: min(decimals, 3))
      zeros -> number(round(value / 10 ** -zeros) * 10 ** -zeros)
    end
  end
end
