defmodule KafkaClient.Native do
  @moduledoc false
  # The NIF stubs. A loaded NIF library cannot be replaced, so this module depends on no other and
  # is not recompiled when they are.

  @on_load :load

  @type client :: reference
  @type port_id :: non_neg_integer

  # Admin
  def admin_start(_config), do: :erlang.nif_error(:not_loaded)
  def admin_call(_client, _from, _request), do: :erlang.nif_error(:not_loaded)

  # Producer
  def producer_start(_config), do: :erlang.nif_error(:not_loaded)
  def producer_send(_client, _record, _callback, _size), do: :erlang.nif_error(:not_loaded)
  def producer_send_dirty(_client, _record, _callback, _size), do: :erlang.nif_error(:not_loaded)
  def producer_release(_client, _charge), do: :erlang.nif_error(:not_loaded)
  def producer_flush(_client), do: :erlang.nif_error(:not_loaded)
  def producer_stop(_client), do: :erlang.nif_error(:not_loaded)
  def producer_metrics(_client, _from), do: :erlang.nif_error(:not_loaded)
  def producer_partitions(_client, _from, _topic), do: :erlang.nif_error(:not_loaded)

  # Settings
  def config_new(_role, _pairs, _token_provider), do: :erlang.nif_error(:not_loaded)
  def token_listen, do: :erlang.nif_error(:not_loaded)
  def token_function(_call), do: :erlang.nif_error(:not_loaded)
  def token_reply(_call, _answer), do: :erlang.nif_error(:not_loaded)

  # Consumer
  def subscriptions(_topics, _patterns), do: :erlang.nif_error(:not_loaded)
  def consumer_start(_config, _subscriptions, _settings), do: :erlang.nif_error(:not_loaded)
  def consumer_stop(_client), do: :erlang.nif_error(:not_loaded)
  def consumer_commit(_client, _from), do: :erlang.nif_error(:not_loaded)
  def consumer_subscribe(_client, _from, _subscriptions), do: :erlang.nif_error(:not_loaded)

  def consumer_set_paused(_client, _from, _partitions, _paused?),
    do: :erlang.nif_error(:not_loaded)

  def consumer_release(_client, _partitions), do: :erlang.nif_error(:not_loaded)
  def consumer_seek(_client, _from, _partition, _position), do: :erlang.nif_error(:not_loaded)
  def consumer_stats(_client, _from), do: :erlang.nif_error(:not_loaded)

  # One partition of a consumer
  def take(_port, _source, _most, _form), do: :erlang.nif_error(:not_loaded)
  def take_heavy(_port, _source, _most, _form), do: :erlang.nif_error(:not_loaded)
  def listen(_port), do: :erlang.nif_error(:not_loaded)
  def ack(_port, _first, _last), do: :erlang.nif_error(:not_loaded)
  def report_ack(_port, _offset), do: :erlang.nif_error(:not_loaded)
  def redeliver(_port, _age), do: :erlang.nif_error(:not_loaded)
  def retry(_port, _offset), do: :erlang.nif_error(:not_loaded)
  def outstanding(_port), do: :erlang.nif_error(:not_loaded)
  def unacked_age(_port), do: :erlang.nif_error(:not_loaded)
  def open?(_port), do: :erlang.nif_error(:not_loaded)

  defp load do
    :kafka_client |> :code.priv_dir() |> :filename.join(~c"kafka_nif") |> :erlang.load_nif(0)
  end
end
