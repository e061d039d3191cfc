defmodule Bench.Report.Chart do
  @moduledoc "Results as an SVG: a panel of bars for each cell, with the range of the samples."

  import Bench.Report.Format

  alias Bench.Results

  @width 760
  @margin 16
  @bar_left 200
  @bar_width 460
  @line 22
  @ours "#6e4a9e"
  @peer "#b4b9c2"
  @ink "#1f2328"

  @spec svg(Results.t()) :: iodata
  def svg(results) do
    cells = Enum.reject(results.cells, &(Results.measured(&1) == []))
    {panels, bottom} = Enum.map_reduce(cells, @margin + @line, &panel/2)

    [
      ~s(<svg xmlns="http://www.w3.org/2000/svg" width="#{@width}" height="#{bottom}" ),
      ~s(viewBox="0 0 #{@width} #{bottom}" font-family="sans-serif" font-size="13" ),
      ~s(fill="#{@ink}">\n<rect width="100%" height="100%" fill="white"/>\n),
      swatch(@bar_left, @ours, "kafka_client"),
      swatch(@bar_left + 120, @peer, "others"),
      text(@bar_left + 210, @margin, "Bars are medians; lines span the samples."),
      panels,
      "</svg>\n"
    ]
  end

  defp panel(%{metrics: [metric | _]} = cell, top) do
    {order, hint} = if metric == :rate, do: {:desc, "more"}, else: {:asc, "less"}
    rows = Enum.sort_by(Results.measured(cell), &Results.figure(&1, metric), order)
    longest = rows |> Enum.flat_map(&Results.values(&1, metric)) |> Enum.max()
    x = &round(@bar_left + &1 / longest * @bar_width)

    heading = "#{title(cell)}: #{label(metric)} (#{hint} is better)"
    bars = for {row, n} <- Enum.with_index(rows, 1), do: bar(row, metric, x, top + n * @line)

    {[text(@margin, top, heading, ~s( font-weight="bold")), bars],
     top + (length(rows) + 2) * @line}
  end

  defp bar(row, metric, x, y) do
    figure = Results.figure(row, metric)
    {low, high} = Enum.min_max(Results.values(row, metric))

    [
      text(@bar_left - 8, y, row.contender, ~s( text-anchor="end")),
      box(@bar_left, y, max(x.(figure) - @bar_left, 1), if(row.ours?, do: @ours, else: @peer)),
      ~s(<path d="M#{x.(low)} #{y}H#{x.(high)}" stroke="#{@ink}"/>\n),
      text(x.(high) + 6, y, number(figure))
    ]
  end

  defp swatch(x, colour, name), do: [box(x, @margin, 14, colour), text(x + 20, @margin, name)]

  defp box(x, y, width, colour),
    do: ~s(<rect x="#{x}" y="#{y - 7}" width="#{width}" height="14" fill="#{colour}"/>\n)

  defp text(x, y, content, attributes \\ ""),
    do: ~s(<text x="#{x}" y="#{y + 4}"#{attributes}>#{content}</text>\n)
end
