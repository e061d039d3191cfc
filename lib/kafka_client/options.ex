defmodule KafkaClient.Options do
  @moduledoc false
  # Checks a keyword list against a schema, which also words the options' documentation.

  @typedoc "`:any` is for an option that is checked by the code that uses it."
  @type type ::
          :any
          | :pid
          | :name
          | :module_with_options
          | :milliseconds
          | :positive_milliseconds
          | :count
          | {:function, arity}
          | {:in, [atom]}
          | {:or, [type]}

  @type schema :: [{atom, [type: type, default: term, required: true, doc: String.t()]}]

  # The longest timer that every OTP version takes.
  @max_milliseconds 0xFFFFFFFF
  @max_count Bitwise.bsl(1, 48)

  @doc "Returns every option of the schema, with defaults filled in. `nil` means unset."
  @spec validate!(term, schema) :: %{atom => term}
  def validate!(options, schema) do
    # The options may hold secrets, so an error shows at most the one value that it is about.
    unless Keyword.keyword?(options), do: raise(ArgumentError, "options must be a keyword list")

    for {name, _value} <- options, not Keyword.has_key?(schema, name) do
      raise ArgumentError,
            "unknown option #{inspect(name)}; the options are #{words(Keyword.keys(schema), "and")}"
    end

    Map.new(schema, fn {name, spec} -> {name, value!(name, options[name], spec)} end)
  end

  @doc "The schema as a Markdown list."
  @spec docs(schema) :: String.t()
  def docs(schema) do
    Enum.map_join(schema, fn {name, spec} ->
      note =
        cond do
          spec[:required] -> " Required."
          spec[:default] != nil -> " The default is `#{inspect(spec[:default])}`."
          true -> ""
        end

      "  * `#{inspect(name)}` - #{spec[:doc] |> String.split() |> Enum.join(" ")}#{note}\n"
    end)
  end

  @doc "Reads a value of a type. Numbers and atoms may be given as text, as from the environment."
  @spec cast(term, type) :: {:ok, term} | :error
  def cast(value, :any), do: {:ok, value}
  def cast(value, :pid) when is_pid(value), do: {:ok, value}
  def cast(value, :name) when is_atom(value), do: {:ok, value}
  def cast({:global, _} = value, :name), do: {:ok, value}
  def cast({:via, module, _} = value, :name) when is_atom(module), do: {:ok, value}

  def cast(module, :module_with_options) when is_atom(module),
    do: cast({module, []}, :module_with_options)

  def cast({module, options} = value, :module_with_options) when is_atom(module),
    do: if(Code.ensure_loaded?(module) and is_list(options), do: {:ok, value}, else: :error)

  def cast(value, :milliseconds), do: integer(value, 0..@max_milliseconds)
  def cast(value, :positive_milliseconds), do: integer(value, 1..@max_milliseconds)
  def cast(value, :count), do: integer(value, 1..@max_count)
  def cast(value, {:function, arity}) when is_function(value, arity), do: {:ok, value}

  def cast(value, {:in, atoms}) when is_atom(value) or is_binary(value) do
    text = value |> to_string() |> String.trim() |> String.downcase()
    Enum.find_value(atoms, :error, &(Atom.to_string(&1) == text && {:ok, &1}))
  end

  def cast(value, {:or, types}),
    do: types |> Stream.map(&cast(value, &1)) |> Enum.find(:error, &(&1 != :error))

  def cast(_value, _type), do: :error

  @doc "Reads an integer in a range, which may be given as text."
  @spec integer(term, Range.t()) :: {:ok, integer} | :error
  def integer(value, range) when is_binary(value) and byte_size(value) < 100 do
    case value |> String.trim() |> Integer.parse() do
      {integer, ""} -> integer(integer, range)
      _ -> :error
    end
  end

  def integer(value, range), do: if(value in range, do: {:ok, value}, else: :error)

  defp value!(name, nil, spec) do
    if spec[:required], do: raise(ArgumentError, "the #{inspect(name)} option is required")
    spec[:default]
  end

  defp value!(name, value, spec) do
    case cast(value, spec[:type]) do
      {:ok, value} ->
        value

      :error ->
        raise ArgumentError,
              "the #{inspect(name)} option must be #{allowed(spec[:type])}, got: #{inspect(value)}"
    end
  end

  defp allowed(:pid), do: "a pid"
  defp allowed(:name), do: "an atom, {:global, term} or {:via, module, term}"
  defp allowed(:module_with_options), do: "a module or {module, options}"
  defp allowed(:milliseconds), do: "milliseconds from 0 to #{@max_milliseconds}"
  defp allowed(:positive_milliseconds), do: "milliseconds from 1 to #{@max_milliseconds}"
  defp allowed(:count), do: "an integer from 1 to #{@max_count}"
  defp allowed({:function, arity}), do: "a function of arity #{arity}"
  defp allowed({:in, atoms}), do: words(atoms, "or")
  defp allowed({:or, types}), do: Enum.map_join(types, " or ", &allowed/1)

  defp words([only], _conjunction), do: inspect(only)

  defp words(atoms, conjunction) do
    {others, [last]} = Enum.split(atoms, -1)
    "#{Enum.map_join(others, ", ", &inspect/1)} #{conjunction} #{inspect(last)}"
  end
end
