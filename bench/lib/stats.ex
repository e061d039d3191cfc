defmodule Bench.Stats do
  @moduledoc "Order statistics of a list of numbers."

  @spec median([number, ...]) :: number
  def median(values) do
    sorted = Enum.sort(values)
    count = length(sorted)
    (Enum.at(sorted, div(count - 1, 2)) + Enum.at(sorted, div(count, 2))) / 2
  end

  @spec percentile([number, ...], 1..100) :: number
  def percentile(values, rank),
    do: values |> Enum.sort() |> Enum.at(ceil(length(values) * rank / 100) - 1)
end
