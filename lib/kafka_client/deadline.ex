defmodule KafkaClient.Deadline do
  @moduledoc false
  # The end of a wait that takes several steps.

  @type t :: integer | :infinity

  @spec new(timeout) :: t
  def new(:infinity), do: :infinity
  def new(timeout), do: now() + timeout

  @doc "The milliseconds that are left, for an `after`."
  @spec left(t) :: timeout
  def left(:infinity), do: :infinity
  def left(deadline), do: max(deadline - now(), 0)

  @spec past?(t) :: boolean
  def past?(deadline), do: left(deadline) == 0

  defp now, do: System.monotonic_time(:millisecond)
end
