defmodule KafkaClient.Consumer.Backoff do
  @moduledoc false
  # How long records wait for their next try, when a handler or a pipeline has failed on them.

  @first 100
  @longest 30_000

  @spec milliseconds(failures :: pos_integer) :: pos_integer
  def milliseconds(failures), do: min(@first * 2 ** min(failures - 1, 16), @longest)
end
