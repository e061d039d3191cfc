defmodule KafkaClient.Test.Logs do
  @moduledoc "Waiting for what a process logs."

  import ExUnit.Assertions

  @doc "Sends the test each line that `pid` logs from now on."
  def forward_logs(pid) do
    id = :"forward_logs_#{System.unique_integer([:positive])}"
    :ok = :logger.add_handler(id, __MODULE__, %{config: %{from: pid, to: self()}})
    ExUnit.Callbacks.on_exit(fn -> :logger.remove_handler(id) end)
  end

  @doc "The next line from `pid` that matches."
  def await_log(pid, pattern) do
    assert_receive {:logged, ^pid, line}
    if line =~ pattern, do: line, else: await_log(pid, pattern)
  end

  @doc false
  def log(%{msg: {:string, line}, meta: %{pid: pid}}, %{config: %{from: pid, to: test}}),
    do: send(test, {:logged, pid, IO.chardata_to_string(line)})

  def log(_event, _handler), do: :ok
end
