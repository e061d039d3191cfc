defmodule KafkaClient.Native do
  @moduledoc false
  # The NIF stubs. A loaded NIF library cannot be replaced, so this module depends on no other and
  # is not recompiled when they are.

  @on_load :load

  @type client :: reference

  # Settings
  def config_new(_role, _pairs), do: :erlang.nif_error(:not_loaded)

  defp load do
    :kafka_client |> :code.priv_dir() |> :filename.join(~c"kafka_nif") |> :erlang.load_nif(0)
  end
end
