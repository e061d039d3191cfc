defmodule Bench.Report.Markdown do
  @moduledoc "Results as Markdown tables, aligned so that they also read well in a terminal."

  import Bench.Report.Format

  alias Bench.Report.Targets
  alias Bench.Results

  @spec document(Results.t()) :: iodata
  def document(results) do
    setup = for {name, value} <- results.setup, do: [name, value]

    settings =
      for cell <- results.cells, row <- cell.rows, row.settings != [] do
        pairs = Enum.map_join(row.settings, ", ", fn {key, value} -> "`#{key}` #{value}" end)
        [title(cell), "#{row.contender}", pairs]
      end

    [
      section("Setup", ["Part", "Version"], setup),
      Enum.map(results.cells, &cell/1),
      targets(results.cells),
      section("Settings", ["Cell", "Contender", "Changed from its defaults"], settings)
    ]
  end

  @spec cell(Results.cell()) :: iodata
  def cell(%{metrics: [main | others]} = cell) do
    header = ["Contender", label(main), "range" | Enum.map(others, &label/1)]

    rows =
      for row <- Results.measured(cell) do
        [figure | figures] = Enum.map(cell.metrics, &number(Results.figure(row, &1)))
        {low, high} = Enum.min_max(Results.values(row, main))
        ["#{row.contender}", figure, "#{number(low)} to #{number(high)}" | figures]
      end

    failures =
      for row <- cell.rows, error <- row.errors do
        "**#{row.contender} failed:**\n\n    #{String.replace(error, "\n", "\n    ")}\n\n"
      end

    ["### #{title(cell)}\n\n", table(header, rows), failures]
  end

  @spec targets([Results.cell()]) :: iodata
  def targets(cells) do
    rows =
      for cell <- cells, verdict <- Targets.verdicts(cell) do
        %{contender: contender, metric: metric, outcome: outcome} = verdict
        figures = [verdict.goal, verdict.reached, "#{outcome}", verdict.limit]
        [title(cell), "#{contender}", label(metric) | figures]
      end

    section("Targets", ~w(Cell Contender Figure Target Reached Verdict Limit), rows)
  end

  defp section(_title, _header, []), do: []
  defp section(title, header, rows), do: ["### #{title}\n\n", table(header, rows)]

  defp table(_header, []), do: []

  defp table(header, rows) do
    widths =
      Enum.zip_with([header | rows], &(&1 |> Enum.map(fn s -> byte_size(s) end) |> Enum.max()))

    rule = Enum.map(widths, &String.duplicate("-", &1))

    lines =
      for row <- [header, rule | rows] do
        [
          "| ",
          Enum.intersperse(Enum.zip_with(row, widths, &String.pad_trailing/2), " | "),
          " |\n"
        ]
      end

    [lines, "\n"]
  end
end
