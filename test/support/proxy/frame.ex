defmodule KafkaClient.Test.Proxy.Frame do
  @moduledoc """
  A Kafka request or response on its way through the proxy.

  `bytes` is the header and body, without the length. A response has its `request`, and shares
  that frame's `api`, `version` and `client_id`. `connection` tells sockets apart.
  """

  defstruct [
    :direction,
    :api,
    :version,
    :correlation_id,
    :client_id,
    :broker,
    :connection,
    :reader,
    :request,
    :bytes
  ]

  @apis %{
    0 => :produce,
    1 => :fetch,
    2 => :list_offsets,
    3 => :metadata,
    8 => :offset_commit,
    9 => :offset_fetch,
    10 => :find_coordinator,
    11 => :join_group,
    12 => :heartbeat,
    13 => :leave_group,
    14 => :sync_group,
    15 => :describe_groups,
    16 => :list_groups,
    17 => :sasl_handshake,
    18 => :api_versions,
    19 => :create_topics,
    20 => :delete_topics,
    22 => :init_producer_id,
    23 => :offset_for_leader_epoch,
    32 => :describe_configs,
    36 => :sasl_authenticate,
    37 => :create_partitions,
    42 => :delete_groups,
    60 => :describe_cluster,
    68 => :consumer_group_heartbeat,
    69 => :consumer_group_describe
  }

  # The first flexible version of each API whose response starts with a throttle time and an error.
  @error_follows_throttle %{
    fetch: 12,
    join_group: 6,
    heartbeat: 4,
    leave_group: 4,
    sync_group: 4,
    init_producer_id: 2,
    consumer_group_heartbeat: 0
  }

  # Fetch and Produce name new leaders in their last field, within this many bytes of the end.
  @leader_hints 512

  @doc "The name of an API, given by name or key. One without a name here keeps its key."
  def api!(key) when is_integer(key), do: Map.get(@apis, key, key)

  def api!(name) do
    if name == :any or name in Map.values(@apis),
      do: name,
      else: raise(ArgumentError, "unknown API #{inspect(name)}")
  end

  @doc false
  def request(bytes, broker, connection) do
    <<key::16, version::16, correlation_id::32, size::signed-16, rest::binary>> = bytes

    %__MODULE__{
      direction: :request,
      api: api!(key),
      version: version,
      correlation_id: correlation_id,
      client_id: if(size >= 0, do: binary_part(rest, 0, size)),
      broker: broker,
      connection: connection,
      bytes: bytes
    }
  end

  @doc false
  def response(request, bytes),
    do: %{request | direction: :response, request: request, bytes: bytes}

  @doc false
  # Every response spells an address as the host followed by the port, so none needs decoding.
  def readdress(%{api: api, bytes: bytes} = frame, addresses) do
    scope =
      cond do
        api in [:metadata, :find_coordinator, :describe_cluster] -> byte_size(bytes)
        api in [:fetch, :produce] -> min(byte_size(bytes), @leader_hints)
        true -> 0
      end

    {head, tail} = :erlang.split_binary(bytes, byte_size(bytes) - scope)

    case String.replace(tail, Map.keys(addresses), &Map.fetch!(addresses, &1)) do
      ^tail -> frame
      changed -> %{frame | bytes: head <> changed}
    end
  end

  @doc """
  Puts an error code in a response of a flexible version: for the group in `:offset_fetch`, for each
  partition in `:offset_commit`, and at the top in #{Enum.map_join(Map.keys(@error_follows_throttle), ", ", &"`#{inspect(&1)}`")}.
  """
  def fail(%__MODULE__{direction: :response} = frame, code) do
    <<correlation_id::32, 0, throttle::32, body::binary>> = frame.bytes
    body = fail(frame.api, frame.version, body, <<code::16>>)
    %{frame | bytes: IO.iodata_to_binary([<<correlation_id::32, 0, throttle::32>>, body])}
  end

  defp fail(:offset_fetch, version, _body, error) when version in 6..7, do: [1, error, 0]

  defp fail(:offset_fetch, version, <<2, body::binary>>, error) when version >= 8 do
    {group, _topics} = compact_string(body)
    [2, group, 1, error, 0, 0]
  end

  defp fail(:offset_commit, version, body, error) when version >= 8 do
    fail_partition = fn <<index::32, _error::16, 0, rest::binary>> ->
      {[<<index::32>>, error, 0], rest}
    end

    fail_topic = fn bytes ->
      {topic, rest} =
        if version >= 10, do: :erlang.split_binary(bytes, 16), else: compact_string(bytes)

      {partitions, <<0, rest::binary>>} = map_compact_array(rest, fail_partition)
      {[topic, partitions, 0], rest}
    end

    body |> map_compact_array(fail_topic) |> Tuple.to_list()
  end

  defp fail(api, version, <<_error::16, rest::binary>>, error)
       when version >= :erlang.map_get(api, @error_follows_throttle),
       do: [error, rest]

  defp fail(api, version, _body, _error),
    do: raise(ArgumentError, "cannot fail #{api} v#{version}")

  defp compact_string(bytes) do
    {size, prefix} = compact_length(bytes)
    :erlang.split_binary(bytes, prefix + size)
  end

  defp map_compact_array(bytes, fun) do
    {count, prefix} = compact_length(bytes)
    {head, rest} = :erlang.split_binary(bytes, prefix)
    {items, rest} = Enum.map_reduce(1..count//1, rest, fn _index, rest -> fun.(rest) end)
    {[head, items], rest}
  end

  defp compact_length(<<0::1, low::7, _::binary>>), do: {low - 1, 1}
  defp compact_length(<<1::1, low::7, 0::1, high::7, _::binary>>), do: {high * 128 + low - 1, 2}
end
