defmodule KafkaClient.Consumer.Runs do
  @moduledoc false
  # Finds consecutive offsets of one partition, which one call to the engine can ack.
  #
  # Records and Broadway's messages keep their port and offset in different places. Copying one
  # form into the other would nearly triple the cost of an ack, so each gets its own loop.

  @doc """
  Defines the private `run_end(items, port, last)`. It skips the items that go on from offset `last`
  of `port`, and returns `{last, rest}`. `pattern` matches an item, and binds `port` and `offset`.
  """
  @spec define_run_end(Macro.t()) :: Macro.t()
  defmacro define_run_end(pattern) do
    quote do
      defp run_end([unquote(pattern) | rest], var!(port), last) when var!(offset) === last + 1,
        do: run_end(rest, var!(port), var!(offset))

      defp run_end(rest, _port, last), do: {last, rest}
    end
  end
end
