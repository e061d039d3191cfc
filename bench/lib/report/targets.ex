defmodule Bench.Report.Targets do
  @moduledoc "Judges a cell's figures against its targets."

  import Bench.Report.Format

  alias Bench.{Contender, Results}

  @type verdict :: %{
          contender: atom,
          metric: atom,
          goal: String.t(),
          reached: String.t(),
          ratio: number | nil,
          outcome: :met | :missed | :limited | :incomplete,
          limit: String.t()
        }

  # A limit that is passed by more than the noise is no limit.
  @near {0.8, 1.1}

  @doc """
  One verdict for each target that has figures on both sides. A target that is reached while one
  of its rivals has no figure is `:incomplete`, since that rival might be the best. A missed one is
  `:limited` if one of the contender's limits misses it too, and the contender is near that limit.
  """
  @spec verdicts(Results.cell()) :: [verdict]
  def verdicts(cell) do
    rows = Map.new(Results.measured(cell), &{&1.contender, &1})

    for {contender, metric, goal} <- cell.targets,
        row = rows[contender],
        verdict = judge(Results.figure(row, metric), metric, goal, rows),
        do: verdict |> Map.merge(%{contender: contender, metric: metric}) |> limit(goal, rows)
  end

  defp limit(%{outcome: :missed, metric: metric} = verdict, {factor, _} = goal, rows)
       when is_number(factor) and metric != :cpu_ns do
    limits =
      for {name, row} <- Map.take(rows, Contender.limits(verdict.contender)),
          do: {judge(Results.figure(row, metric), metric, goal, rows).ratio, name}

    case Enum.min(limits, fn -> nil end) do
      nil ->
        Map.put(verdict, :limit, "")

      {ratio, name} ->
        share = verdict.ratio / ratio
        near? = share >= elem(@near, 0) and share <= elem(@near, 1)
        outcome = if ratio < factor and near?, do: :limited, else: :missed
        Map.merge(verdict, %{outcome: outcome, limit: "#{round(share * 100)}% of #{name}"})
    end
  end

  defp limit(verdict, _goal, _rows), do: Map.put(verdict, :limit, "")

  defp judge(figure, _metric, {:below, limit}, _rows) do
    outcome = if figure < limit, do: :met, else: :missed
    %{goal: "under #{limit}", reached: number(figure), ratio: nil, outcome: outcome}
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

      %{goal: "#{factor}x #{best}", reached: "#{number(ratio)}x", ratio: ratio, outcome: outcome}
    end
  end

  # More is better for a rate, and less for all else.
  defp advantage(:rate, ours, theirs), do: ours / theirs
  defp advantage(_cost, ours, theirs), do: theirs / ours
end
