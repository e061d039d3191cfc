defmodule KafkaClient.Config do
  @moduledoc false
  # Turns a client's options into the engine's settings. No message here repeats a value from the
  # params, since it may be a secret.

  require Logger

  alias KafkaClient.Native

  @type t :: reference
  @type role :: :consumer | :producer | :admin

  @params_options [consumer: :consumer_params, producer: :producer_params, admin: :admin_params]

  @token_provider "sasl.oauthbearer.token.provider"

  @doc """
  Checks `:servers`, `:group_id` and the role's params, and logs warnings about them. Call it in
  the caller of `start_link`, and give the new process the result instead of the params.
  """
  @spec new!(role, keyword) :: t
  def new!(role, opts) do
    fixed = fixed(role, opts)

    {overrides, params} =
      role |> params(opts) |> Enum.split_with(&(elem(&1, 0) in Map.keys(fixed)))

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

  @doc "The role's params that are set, with their keys as text. They may hold secrets."
  @spec params(role, keyword) :: [{String.t(), term}]
  def params(role, opts) do
    option = Keyword.fetch!(@params_options, role)
    entries(opts[option], option)
  end

  @doc "Reads another option that is written like params, such as a topic's configs, as text."
  @spec pairs!(KafkaClient.params() | nil, atom) :: [{String.t(), String.t()}]
  def pairs!(params, option),
    do: for({key, value} <- entries(params, option), do: {key, text(value, key)})

  @doc """
  Hides the params in functions, which print nothing of what they hold. Options pass through this
  before they go anywhere that may be printed: a child spec, a state, or `Keyword.validate!/2`.
  """
  @spec conceal(opts) :: opts when opts: term
  def conceal(opts) when is_list(opts), do: Enum.map(opts, &conceal_option/1)
  def conceal(%{} = opts) when not is_struct(opts), do: Map.new(opts, &conceal_option/1)
  def conceal(other), do: other

  # Params under a misspelt name are hidden too, since the failed start prints the child spec.
  defp conceal_option({name, value}) when not is_function(value, 0) do
    if name in Keyword.values(@params_options) or (name != :subscriptions and params_like?(value)),
      do: {name, fn -> value end},
      else: {name, value}
  end

  defp conceal_option(other), do: other

  defp params_like?(%{} = map) when not is_struct(map), do: params_like?(Map.to_list(map))

  defp params_like?([{key, _value} | rest]) when is_binary(key) or is_atom(key),
    do: String.starts_with?(spelling(to_string(key)), ["ssl.", "sasl."]) or params_like?(rest)

  defp params_like?(_value), do: false

  defp spelling(key), do: key |> String.trim() |> String.downcase()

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
      else:
        raise(ArgumentError, ~s(:servers must be a list of "host:port", got: #{inspect(servers)}))
  end

  defp group_id(id) when is_binary(id) or (is_atom(id) and not is_boolean(id)), do: id

  defp group_id(id),
    do: raise(ArgumentError, ":group_id must be a string or nil, got: #{inspect(id)}")

  defp entries(nil, _option), do: []
  defp entries(params, option) when is_function(params, 0), do: entries(params.(), option)

  defp entries(params, option)
       when is_list(params) or (is_map(params) and not is_struct(params)) do
    Enum.flat_map(params, fn
      {_key, nil} ->
        []

      {key, value} when is_binary(key) or is_atom(key) ->
        [{key |> text("a key") |> spelling(), value}]

      _other ->
        raise ArgumentError, "the keys of #{inspect(option)} must be strings or atoms"
    end)
  end

  defp entries(_params, option),
    do: raise(ArgumentError, "#{inspect(option)} must be a map of Java's keys to their values")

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

  defp text(value, key) when is_binary(value) do
    if String.valid?(value), do: value, else: raise(ArgumentError, "#{key} must be valid UTF-8")
  end

  defp text(value, _key) when is_float(value) and value == trunc(value),
    do: to_string(trunc(value))

  defp text(value, _key) when is_atom(value) or is_number(value), do: to_string(value)

  defp text(values, key) when is_list(values) do
    if :io_lib.printable_unicode_list(values),
      do: List.to_string(values),
      else: Enum.map_join(values, ",", &text(&1, key))
  end

  defp text(_value, key),
    do:
      raise(
        ArgumentError,
        "#{key} must be a string, an atom, a number, a boolean or a list of those"
      )

  defp warn(role, line), do: Logger.warning("KafkaClient #{role}: " <> line)
end
