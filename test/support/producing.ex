defmodule KafkaClient.Test.Producing do
  @moduledoc "Helpers for the tests of `KafkaClient.Producer`."

  import ExUnit.Assertions

  alias KafkaClient.Producer
  alias KafkaClient.Test.History

  @doc "Starts a producer that ends with the test."
  def start_producer!(servers, params \\ %{}) do
    ExUnit.Callbacks.start_supervised!({Producer, servers: servers, producer_params: params},
      id: make_ref(),
      restart: :temporary
    )
  end

  @doc "Sends records and returns them as written. Fails if any is not."
  def write!(producer, records) do
    for result <- Producer.sync_send(producer, records, 60_000) do
      assert {:ok, record} = result
      record
    end
  end

  @doc "Sends a record, whose result comes to the caller as `{:result, label, result}`."
  def send_labelled(producer, record, label) do
    caller = self()
    Producer.send(producer, record, on_completion: &send(caller, {:result, label, &1}))
  end

  @doc "Sends a record, and notes the send and its result in a history."
  def send_noted(producer, history, record) do
    History.sending(history, producer, [record.value])

    note = fn
      {:ok, partition, offset, _timestamp} ->
        History.sent(history, record.value, {:ok, {record.topic, partition}, offset})

      {:error, _reason} ->
        History.sent(history, record.value, :unknown)
    end

    :ok = Producer.send(producer, record, on_completion: note)
  end

  @doc "One of the producer's metrics."
  def metric(producer, name) do
    {:ok, metrics} = Producer.metrics(producer)
    Map.fetch!(metrics, name)
  end
end
