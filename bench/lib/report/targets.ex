defmodule Bench.Report.Targets do
  @moduledoc "Judges a cell's figures against its targets."

  import Bench.Report.Format

  alias Bench.Results

  @type verdict :: %{
          contender: atom,
          metric: atom,
          goal: String.t(),
          reached: String.t(),
          outcome: :met | :missed | :incomplete
        }

  @doc """
  One verdict for each target that has figures on both sides. A target that is reached while one
  of its rivals has no figure is `:incomplete`, since that rival might be the best.
  """
  @spec verdicts(Results.cell()) :: [verdict]
  def verdicts(cell) do
    rows = Map.new(Results.measured(cell), &{&1.contender, &1})

    for {contender, metric, goal} <- cell.targets,
        row = rows[contender],
        verdict = judge(Results.figure(row, metric), metric, goal, rows),
        do: Map.merge(verdict, %{contender: contender, metric: metric})
  end

  defp judge(figure, _metric, {:below, limit}, _rows) do
    outcome = if figure < limit, do: :met, else: :missed
    %{goal: "under #{limit}", reached: number(figure), outcome: outcome}
  end

  defp judge(figure, metric, {factor, rivals}, rows) do
    ratios =
      for {rival, row} <- Map.take(rows, rivals),
          do: {advantage(metric, figure, Results.figure(row, metric)), rival}

    with {ratio, best} <- Enum.min(ratios, fn -> nil end) do
      outcome =
        cond do
          ratio < factor -> :missed
          length(ratios) < length(rivals) -> :incomplete
          true -> :met
        end

      %{goal: "#{factor}x #{best}", reached: "#{number(ratio)}x", outcome: outcome}
    end
  end

  # More is better for a rate, and less for all else.
  defp advantage(:rate, ours, theirs), do: ours / theirs
  defp advantage(_cost, ours, theirs), do: theirs / ours
end
