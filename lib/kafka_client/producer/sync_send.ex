defmodule KafkaClient.Producer.SyncSend do
  @moduledoc false
  # Sends records and streams their results. They come to an alias, so none arrives once the
  # stream has ended.
  #
  # A batch's results come as one run of `{index, result}`, in rising order. `:runs` has each run
  # under its first index, so it grows with the batches and not with the records.

  alias KafkaClient.{Deadline, Producer}
  alias KafkaClient.Producer.{Intake, Record}

  @enforce_keys [:address, :monitor, :deadline, :records, :runs]
  defstruct @enforce_keys ++ [index: 0]

  @spec run(GenServer.server(), Enumerable.t(), timeout) :: Enumerable.t()
  def run(server, records, timeout)
      when timeout == :infinity or (is_integer(timeout) and timeout >= 0) do
    if is_map(records) and not is_struct(records),
      do: raise(ArgumentError, "sync_send takes a list of records, not one record")

    records = Enum.to_list(records)
    encoded = Record.encode_all!(records)
    address = :erlang.alias()

    case Intake.append_all(server, encoded, address) do
      {:ok, pid, refused} ->
        start = fn ->
          %__MODULE__{
            address: address,
            monitor: Process.monitor(pid),
            deadline: Deadline.new(timeout),
            records: records,
            runs:
              put_run(%{}, for(index <- refused, do: {index, {:error, :buffer_size_exceeded}}))
          }
        end

        Stream.resource(start, &next/1, &finish/1)

      :closed ->
        close(address)
        exit({:noproc, {Producer, :sync_send, [server]}})
    end
  end

  defp next({:exit, reason, _state}), do: exit(reason)
  defp next(%{records: []} = state), do: {:halt, state}

  defp next(%{index: index, runs: runs} = state) when is_map_key(runs, index),
    do: ready(state.records, index, [], runs, [], state)

  defp next(%{address: address, monitor: monitor} = state) do
    receive do
      {^address, run} -> {[], %{state | runs: put_run(state.runs, run)}}
      {:DOWN, ^monitor, _, _, reason} -> give_up(state, reason)
    after
      Deadline.left(state.deadline) -> give_up(state, :timeout)
    end
  end

  defp ready([record | records], index, [{index, result} | run], runs, emitted, state),
    do: ready(records, index + 1, run, runs, [result(record, result) | emitted], state)

  defp ready(records, index, run, runs, emitted, state) do
    case :maps.take(index, runs) do
      {next, runs} ->
        ready(records, index, next, put_run(runs, run), emitted, state)

      :error ->
        {Enum.reverse(emitted),
         %{state | records: records, index: index, runs: put_run(runs, run)}}
    end
  end

  defp put_run(runs, []), do: runs
  defp put_run(runs, [{first, _result} | _] = run), do: Map.put(runs, first, run)

  # One late record must not hide the results of those behind it.
  defp give_up(state, reason) do
    results = state.runs |> Map.values() |> Enum.concat() |> Map.new()

    known =
      for {record, index} <- Enum.with_index(state.records, state.index),
          is_map_key(results, index),
          do: result(record, results[index])

    {known, {:exit, reason, state}}
  end

  defp result(record, {:ok, partition, offset, timestamp}),
    do: {:ok, Map.merge(record, %{partition: partition, offset: offset, timestamp: timestamp})}

  defp result(record, {:error, reason}), do: {:error, record, reason}

  defp finish({:exit, _reason, state}), do: finish(state)

  defp finish(state) do
    Process.demonitor(state.monitor, [:flush])
    close(state.address)
  end

  defp close(address) do
    :erlang.unalias(address)
    drop_messages(address)
  end

  defp drop_messages(address) do
    receive do
      {^address, _run} -> drop_messages(address)
    after
      0 -> :ok
    end
  end
end
