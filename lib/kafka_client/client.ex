defmodule KafkaClient.Client do
  @moduledoc false
  # How every kind of client is supervised and stopped.

  alias KafkaClient.Params

  @doc "Every client bounds the time of its own stop, so its supervisor waits without limit."
  @spec child_spec(module, keyword) :: Supervisor.child_spec()
  def child_spec(module, options),
    do: %{
      id: module,
      start: {module, :start_link, [Params.conceal(options)]},
      shutdown: :infinity
    }

  @doc "Exits if the client is killed meanwhile, since it has then not finished its work."
  @spec stop(GenServer.server(), timeout) :: :ok | {:error, :not_found}
  def stop(server, timeout) do
    GenServer.stop(server, :normal, timeout)
  catch
    :exit, {:noproc, _} -> {:error, :not_found}
    :exit, {{:killed, _}, call} -> exit({:killed, call})
    # It was stopping already.
    :exit, {reason, _} when reason not in [:killed, :timeout, :calling_self] -> :ok
  end
end
