defmodule KafkaClient.Config do
  @moduledoc false
  # Turns a client's options into the engine's settings. No message here repeats a value from the
  # params, since it may be a secret.

  require Logger

  alias KafkaClient.{Arguments, Native, Params}

  @type t :: reference
  @type role :: :consumer | :producer | :admin

  @token_provider "sasl.oauthbearer.token.provider"

  @doc """
  Checks `:servers`, `:group_id` and the role's params, and logs warnings about them. Call it in
  the caller of `start_link`, and give the new process the result instead of the params.
  """
  @spec new!(role, keyword) :: t
  def new!(role, opts) do
    fixed = fixed(role, opts)

    {overrides, params} =
      role |> Params.of_client!(opts) |> Enum.split_with(&is_map_key(fixed, elem(&1, 0)))

    for {key, _value} <- overrides,
        do: warn(role, "#{key} cannot be overridden. Use the #{inspect(option_for(key))} option.")

    {@token_provider, provider} = List.keyfind(params, @token_provider, 0, {@token_provider, nil})

    pairs =
      for {key, value} <- params ++ Map.to_list(fixed), value != nil, do: {key, text(value, key)}

    case parse(role, pairs, provider) do
      {:ok, {config, warnings}} ->
        Enum.each(warnings, &warn(role, &1))
        config

      {:error, message} ->
        raise ArgumentError, message
    end
  end

  # The stack trace of a failed NIF holds its arguments.
  defp parse(role, pairs, provider) do
    Native.config_new(role, pairs, provider)
  catch
    :error, :nif_panicked -> {:error, "a bug in kafka_client kept it from reading these settings"}
  end

  defp fixed(:consumer, opts),
    do: Map.put(fixed(:admin, opts), "group.id", group_id(opts[:group_id]))

  defp fixed(_role, opts), do: %{"bootstrap.servers" => servers(opts[:servers])}

  defp option_for("bootstrap.servers"), do: :servers
  defp option_for("group.id"), do: :group_id

  defp servers(servers) do
    if servers not in [nil, []] and Enum.all?(List.wrap(servers), &is_binary/1),
      do: servers,
      else: Arguments.refuse!(":servers", ~s(a list of "host:port"), servers)
  end

  defp group_id(id) when is_binary(id) or (is_atom(id) and not is_boolean(id)), do: id
  defp group_id(id), do: Arguments.refuse!(":group_id", "a string or nil", id)

  # The engine gets the provider itself apart from the text.
  defp text(provider, @token_provider) do
    case provider do
      function when is_function(function, 0) ->
        "given"

      {module, function, args} when is_atom(module) and is_atom(function) and is_list(args) ->
        "given"

      _ ->
        raise ArgumentError,
              "#{@token_provider} must be a function of no arguments, or {module, function, arguments}"
    end
  end

  defp text(value, key), do: Params.text!(value, key)

  defp warn(role, line), do: Logger.warning("KafkaClient #{role}: " <> line)
end
