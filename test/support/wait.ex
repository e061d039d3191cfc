defmodule KafkaClient.Test.Wait do
  @moduledoc "Waiting for what sends no message."

  @doc """
  Calls `check` until it returns a truthy value, and returns that. A failed assertion counts as
  "not yet", and is raised when the time is up.
  """
  def eventually(check, timeout \\ 60_000), do: poll(check, now() + timeout)

  defp poll(check, deadline) do
    check.() || raise ExUnit.AssertionError, "the condition did not come to hold in time"
  rescue
    error in ExUnit.AssertionError ->
      if now() > deadline, do: reraise(error, __STACKTRACE__)
      Process.sleep(50)
      poll(check, deadline)
  end

  defp now, do: System.monotonic_time(:millisecond)
end
