defmodule KafkaClient.Producer.SyncSend do
  @moduledoc false
  # Sends records and streams their results. They come to an alias, so none arrives once the
  # stream has ended.

  alias KafkaClient.Producer
  alias KafkaClient.Producer.{Intake, Record}

  @enforce_keys [:address, :monitor, :deadline, :records, :results]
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
            deadline: if(timeout == :infinity, do: timeout, else: now() + timeout),
            records: records,
            results: Map.new(refused, &{&1, {:error, :buffer_size_exceeded}})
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

  defp next(%{index: index, results: results} = state) when is_map_key(results, index),
    do: ready(state.records, index, results, [], state)

  defp next(%{address: address, monitor: monitor} = state) do
    receive do
      {^address, results} -> {[], %{state | results: Map.merge(state.results, Map.new(results))}}
      {:DOWN, ^monitor, _, _, reason} -> give_up(state, reason)
    after
      time_left(state.deadline) -> give_up(state, :timeout)
    end
  end

  defp ready([record | rest], index, results, emitted, state) when is_map_key(results, index),
    do: ready(rest, index + 1, results, [result(record, results[index]) | emitted], state)

  defp ready(records, index, _results, emitted, state),
    do: {Enum.reverse(emitted), %{state | records: records, index: index}}

  # One late record must not hide the results of those behind it.
  defp give_up(%{results: results} = state, reason) do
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
      {^address, _results} -> drop_messages(address)
    after
      0 -> :ok
    end
  end

  defp time_left(:infinity), do: :infinity
  defp time_left(deadline), do: max(deadline - now(), 0)

  defp now, do: System.monotonic_time(:millisecond)
end
