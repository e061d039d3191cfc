defmodule KafkaClient.Test.Logs do
  @moduledoc "Waiting for what a process logs."

  import ExUnit.Assertions

  @doc "From now on the caller gets `{:log, pid, level, text}` for what any process logs."
  def watch_logs do
    id = :"#{__MODULE__}.#{System.unique_integer([:positive])}"
    :ok = :logger.add_handler(id, __MODULE__, %{config: self()})
    ExUnit.Callbacks.on_exit(fn -> :logger.remove_handler(id) end)
  end

  @doc "Waits for a line that `pid` logs at this level, and that matches. Returns it."
  def assert_log(pid, level, pattern) do
    assert_receive {:log, ^pid, ^level, text}
    if text =~ pattern, do: text, else: assert_log(pid, level, pattern)
  end

  @doc false
  def log(%{msg: {:string, text}, level: level}, %{config: test}),
    do: send(test, {:log, self(), level, IO.chardata_to_string(text)})

  def log(_event, _handler), do: :ok
end
