defmodule Bench.Data do
  @moduledoc """
  The records of a cell. Keys are 16 bytes; values are random, or JSON if there is a codec.

  `records` is how many are seeded, spread evenly unless `only_partition` names one.
  """

  defstruct size: 100,
            records: 0,
            partitions: 10,
            only_partition: nil,
            headers: 0,
            codec: :none,
            batch_bytes: 65_536

  @type t :: %__MODULE__{
          size: pos_integer,
          records: non_neg_integer,
          partitions: pos_integer,
          only_partition: non_neg_integer | nil,
          headers: non_neg_integer,
          codec: :none | :gzip | :snappy | :lz4 | :zstd,
          batch_bytes: non_neg_integer
        }

  @pool_bytes 2_000_000
  @pool_values 4096

  @doc "Cells with equal data share a topic, within a run and on a kept broker."
  @spec topic(t) :: String.t()
  def topic(data), do: "bench-#{data.size}b-#{data.records}-#{:erlang.phash2(data)}"

  @spec key() :: binary
  def key, do: "0123456789abcdef"

  @doc "A record's headers. The first has a fixed value, and the others have `id`."
  @spec headers(t, id) :: [{binary, binary | id}] when id: binary | nil
  def headers(data, id),
    do: for(n <- 1..data.headers//1, do: {"header-#{n}", if(n == 1, do: key(), else: id)})

  @doc "Values for a producer to send in turn: enough that no batch compresses by repetition."
  @spec values(t) :: tuple
  def values(data) do
    :rand.seed(:exsss, 1)
    count = min(div(@pool_bytes, data.size), @pool_values)
    List.to_tuple(for _ <- 1..count, do: value(data))
  end

  defp value(%{codec: :none, size: size}), do: :rand.bytes(size)

  defp value(%{size: size}) do
    items = for _ <- 0..div(size, 40), do: item()
    binary_part("[" <> Enum.join(items, ","), 0, size)
  end

  defp item do
    status = Enum.random(~w(placed paid packed shipped returned))
    ~s({"order":#{:rand.uniform(99_999_999)},"status":"#{status}","cents":#{:rand.uniform(9999)}})
  end
end
