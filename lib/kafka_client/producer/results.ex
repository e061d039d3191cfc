defmodule KafkaClient.Producer.Results do
  @moduledoc false
  # Hands the outcome of one batch to each of its records' callbacks.

  require Logger

  alias KafkaClient.{Error, Telemetry}
  alias KafkaClient.Producer.Intake

  @typedoc "The first offset, or -1, and each record's timestamp as a native 64-bit integer."
  @type outcome :: {:ok, integer, binary} | {:error, Error.t()}

  @spec deliver({KafkaClient.topic(), integer}, [Intake.callback()], outcome) :: :ok
  def deliver({_topic, partition}, callbacks, {:ok, offset, timestamps}),
    do: written(callbacks, timestamps, partition, offset, nil)

  def deliver({topic, partition}, callbacks, {:error, error}) do
    error = %{error | topic: topic, partition: if(partition >= 0, do: partition)}
    report(error, length(callbacks), Enum.count(callbacks, &is_nil/1))
    result = {:error, if(error.reason == :timeout, do: :timeout, else: error.message)}
    callbacks |> Enum.reduce(nil, &complete(&1, result, &2)) |> post()
  end

  defp written([], _timestamps, _partition, _offset, parcel), do: post(parcel)

  defp written([callback | rest], <<time::native-64, times::binary>>, partition, offset, parcel) do
    parcel = complete(callback, {:ok, partition, offset, time}, parcel)
    written(rest, times, partition, if(offset < 0, do: offset, else: offset + 1), parcel)
  end

  # A parcel gathers the results in a row that go to one `sync_send`, to send them as one message.
  defp complete(nil, _result, parcel), do: parcel

  defp complete({address, index}, result, {address, results}),
    do: {address, [{index, result} | results]}

  defp complete({address, index}, result, parcel) do
    post(parcel)
    {address, [{index, result}]}
  end

  defp complete(callback, result, parcel) do
    callback.(result)
    parcel
  catch
    kind, reason ->
      failure = Exception.format(kind, reason, __STACKTRACE__)
      Logger.error("KafkaClient producer: an :on_completion callback failed\n" <> failure)
      parcel
  end

  defp post(nil), do: :ok

  defp post({address, results}) do
    send(address, {address, Enum.reverse(results)})
    :ok
  end

  defp report(error, count, unheard) do
    metadata = %{client: self(), topic: error.topic, partition: error.partition, error: error}
    Telemetry.execute([:producer, :failure], %{count: count}, metadata)
    place = Enum.join(["topic #{error.topic}" | List.wrap(error.partition)], " partition ")
    line = "KafkaClient producer: #{count} record(s) for #{place} failed: #{error.message}"

    cond do
      unheard > 0 -> Logger.error(line)
      # Callbacks get only the atom, so the cause is told here.
      error.reason == :timeout -> Logger.warning(line)
      true -> :ok
    end
  end
end
