defmodule Bench.CLI do
  @moduledoc "Carries out the command line that `Bench.Options` describes."

  alias Bench.{Broker, Contender, Options, Results, Runner}
  alias Bench.Contenders.Wire
  alias Bench.Report.{Chart, Format, Markdown}

  @spec main([String.t()]) :: term
  def main(argv) do
    options = Options.parse!(argv)

    cond do
      options[:help] -> IO.write(Options.usage())
      options[:list] -> Enum.each(Options.cells(options), &list/1)
      options[:render] -> render(options[:render], options)
      options[:keep] -> keep(options[:keep], Options.cells(options))
      true -> run(runnable!(Options.cells(options), options), options)
    end
  end

  defp list(cell),
    do: IO.puts("#{cell.name}, #{Format.number(cell.data.size)} B: #{join(cell.contenders)}")

  defp keep(path, cells) do
    broker = Broker.start()
    for cell <- cells, do: Broker.seed(broker, cell.data)
    Broker.save!(broker, path)
    IO.puts("Ready for --attach #{path}. To stop the broker: kill #{System.pid()}")
    Process.sleep(:infinity)
  end

  defp runnable!(cells, options) do
    wanted = cells |> Enum.flat_map(& &1.contenders) |> Enum.uniq()
    absent = Enum.reject(wanted, &Contender.present?(Contender.fetch!(&1)))
    if absent != [], do: IO.puts(:stderr, "Not installed, so left out: #{join(absent)}")

    cells =
      for cell <- cells,
          [_ | _] = contenders <- [cell.contenders -- absent],
          do: %{cell | contenders: contenders}

    cond do
      cells == [] ->
        Mix.raise("nothing to run: --list shows each cell's size and contenders")

      options[:perf] && not match?([%{contenders: [_], rounds: 1}], cells) ->
        Mix.raise("--perf records one round of one contender: add a cell, --size and --contender")

      true ->
        cells
    end
  end

  defp run(cells, options) do
    modules = for cell <- cells, name <- cell.contenders, do: Contender.fetch!(name).module
    if Wire in modules, do: Wire.build()
    broker = if path = options[:attach], do: Broker.attach!(path), else: Broker.start()
    results = run_cells(cells, broker, Results.new(broker), options)
    IO.write(Markdown.targets(results.cells))
    write_reports(results, options[:out])

    failed = for cell <- results.cells, row <- cell.rows, row.errors != [], do: row.contender
    if failed != [], do: Mix.raise("these contenders failed: #{join(Enum.uniq(failed))}")
  end

  defp run_cells([], _broker, results, _options), do: results

  defp run_cells([cell | later], broker, results, options) do
    result = Runner.run(cell, broker, options)
    IO.write(["\n" | Markdown.cell(result)])

    # Saved as it grows, so that an interrupted run keeps its finished cells.
    results = %{results | cells: results.cells ++ [result]}
    Results.write!(results, options[:out])

    needed? = options[:attach] || Enum.any?(later, &(&1.data == cell.data))
    unless needed?, do: Broker.delete(broker, cell.data)
    run_cells(later, broker, results, options)
  end

  defp render(path, options) do
    results = Results.read!(path)

    cells =
      for selected <- Options.cells(options, ["headline", "wide"]),
          cell <- results.cells,
          {cell.name, cell.size} == {selected.name, selected.data.size},
          do: %{cell | rows: Enum.filter(cell.rows, &(&1.contender in selected.contenders))}

    write_reports(%{results | cells: cells}, path)
  end

  defp write_reports(results, path) do
    base = Path.rootname(path)
    File.write!(base <> ".md", Markdown.document(results))
    File.write!(base <> ".svg", Chart.svg(results))
    IO.puts("Results are in #{Path.relative_to_cwd(path)}, with the .md and the .svg beside it.")
  end

  defp join(names), do: Enum.join(names, ", ")
end
