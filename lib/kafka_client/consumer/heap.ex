defmodule KafkaClient.Consumer.Heap do
  @moduledoc false
  # Times the garbage collection of a process of ours that makes records in bulk.
  #
  # Left alone, the VM collects in the middle of a batch, when all of it is alive. That copies the
  # records and moves them to the old heap, where their binaries stay long after they are dead.
  # Collecting just after the batch costs almost nothing, and the next batch, in whichever process,
  # reuses memory that is still in the CPU's cache.

  # Fewer records do not repay two collections.
  @bulk 32

  # A record takes about 35 words, counting the tuple that it is made from. Past 512 KiB the VM
  # would ask the kernel for each heap.
  @heap_words 46_000
  @binary_words 1_000_000

  @doc "Runs `work`, which is likely to make and use up about `count` records."
  @spec with_room(non_neg_integer, (-> result)) :: result when result: var
  def with_room(count, work) when count < @bulk, do: work.()

  def with_room(_count, work) do
    usual = resize({@heap_words, @binary_words})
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

  defp resize({heap, binaries}) do
    former = {Process.flag(:min_heap_size, heap), Process.flag(:min_bin_vheap_size, binaries)}
    :erlang.garbage_collect(self(), type: :minor)
    former
  end
end
