defmodule KafkaClient.Params do
  @moduledoc false
  # Maps of Java's keys, in the forms that users write them. A value may be a secret, so no message
  # here repeats one.

  @options [consumer: :consumer_params, producer: :producer_params, admin: :admin_params]

  @doc "The params in a client's options that are set, with their keys as text."
  @spec of_client!(KafkaClient.Config.role(), keyword) :: [{String.t(), term}]
  def of_client!(role, options) do
    option = Keyword.fetch!(@options, role)
    entries!(options[option], option)
  end

  @doc "Reads another option that is written like params, such as a topic's configs, as text."
  @spec pairs!(KafkaClient.params() | nil, atom) :: [{String.t(), String.t()}]
  def pairs!(params, option),
    do: for({key, value} <- entries!(params, option), do: {key, text!(value, key)})

  @doc "A value as Java would read it from a properties file."
  @spec text!(term, String.t()) :: String.t()
  def text!(value, key) when is_binary(value) do
    if String.valid?(value), do: value, else: raise(ArgumentError, "#{key} must be valid UTF-8")
  end

  def text!(value, _key) when is_float(value) and value == trunc(value),
    do: to_string(trunc(value))

  def text!(value, _key) when is_atom(value) or is_number(value), do: to_string(value)

  def text!(values, key) when is_list(values) do
    if :io_lib.printable_unicode_list(values),
      do: List.to_string(values),
      else: Enum.map_join(values, ",", &text!(&1, key))
  end

  def text!(_value, key) do
    raise ArgumentError,
          "#{key} must be a string, an atom, a number, a boolean or a list of those"
  end

  @doc """
  Hides the params in functions, which print nothing of what they hold. Options pass through this
  before they go anywhere that may be printed, such as a child spec or a stack trace.
  """
  @spec conceal(options) :: options when options: term
  def conceal(options) when is_list(options), do: Enum.map(options, &conceal_option/1)
  def conceal(%{} = options) when not is_struct(options), do: Map.new(options, &conceal_option/1)
  def conceal(other), do: other

  # Params under a misspelt name are hidden too, since the failed start prints the child spec.
  defp conceal_option({name, value}) when not is_function(value, 0) do
    if name in Keyword.values(@options) or (name != :subscriptions and secret?(value)),
      do: {name, fn -> value end},
      else: {name, value}
  end

  defp conceal_option(other), do: other

  defp secret?(%{} = map) when not is_struct(map), do: secret?(Map.to_list(map))

  defp secret?([{key, _value} | rest]) when is_binary(key) or is_atom(key),
    do: String.starts_with?(spelling(to_string(key)), ["ssl.", "sasl."]) or secret?(rest)

  defp secret?(_value), do: false

  defp entries!(nil, _option), do: []
  defp entries!(params, option) when is_function(params, 0), do: entries!(params.(), option)

  defp entries!(params, option)
       when is_list(params) or (is_map(params) and not is_struct(params)) do
    Enum.flat_map(params, fn
      {_key, nil} ->
        []

      {key, value} when is_binary(key) or is_atom(key) ->
        [{key |> text!("a key") |> spelling(), value}]

      _other ->
        raise ArgumentError, "the keys of #{inspect(option)} must be strings or atoms"
    end)
  end

  defp entries!(_params, option),
    do: raise(ArgumentError, "#{inspect(option)} must be a map of Java's keys to their values")

  defp spelling(key), do: key |> String.trim() |> String.downcase()
end
