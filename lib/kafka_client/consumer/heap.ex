defmodule KafkaClient.Consumer.Heap do
  @moduledoc false
  # Times the garbage collection of a process of ours that makes records in bulk.
  #
  # Left alone, the VM collects in the middle of a batch, when all of it is alive. That copies the
  # records and moves them to the old heap, where their binaries stay long after they are dead.
  # Collecting just after the batch costs almost nothing, and the next batch, in whichever process,
  # reuses memory that is still in the CPU's cache.

  alias KafkaClient.Consumer.Batch

  @typedoc "What records leave to collect: one for each and for each 512 bytes, and two for three headers."
  @type load :: non_neg_integer

  # Less does not repay two collections.
  @bulk 32

  # Such a load fills enough of the heap that the next might not fit beside it.
  @crowd 200

  # A record takes about 35 words, counting the fields that it is made from. Past 512 KiB the VM
  # may ask the kernel for each heap.
  @heap_words 46_000
  @binary_words 1_000_000

  # A greater load may not fit, and asking the kernel costs less than a collection in mid-batch.
  @full 1200
  @large_heap_words 75_000

  @doc "An estimate from the first record, since a walk would cost more than it can save."
  @spec load(Batch.t()) :: load
  def load(%{records: []}), do: 0

  def load(%{records: [first | _], count: count}),
    do: count * (1 + div(byte_size(first.value || ""), 512) + div(2 * length(first.headers), 3))

  @doc "Runs `work`, which is likely to make and use up records of about this load."
  @spec with_room(load | :unknown, (-> result)) :: result when result: var
  def with_room(load, work) when is_integer(load) and load < @bulk, do: work.()

  def with_room(load, work) do
    words = if is_integer(load) and load > @full, do: @large_heap_words, else: @heap_words
    usual = resize({words, @binary_words})
    result = work.()
    resize(usual)
    result
  end

  @doc "For a process whose records outlive its callbacks. Hibernation gives the room back."
  @spec keep_room() :: :ok
  def keep_room do
    resize({@heap_words, @binary_words})
    :ok
  end

  @doc "For such a process, once it has sent records of this load and before it makes more."
  @spec clear(load) :: :ok
  def clear(load) do
    if load >= @crowd, do: :erlang.garbage_collect(self(), type: :minor)
    :ok
  end

  defp resize({heap, binaries}) do
    former = {Process.flag(:min_heap_size, heap), Process.flag(:min_bin_vheap_size, binaries)}
    :erlang.garbage_collect(self(), type: :minor)
    former
  end
end
