defmodule Bench.Contenders.BrodProducer do
  @moduledoc "brod's producer. It waits for all replicas by default."

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, :brod}

  alias Bench.Contenders.Brod
  alias Bench.Sink

  @impl true
  def settings(_mode, %{measure: Bench.Measure.SyncSend}), do: []

  def settings(_mode, %{data: data}) do
    [
      compression: if(data.codec == :none, do: :no_compression, else: data.codec),
      partition_buffer_limit: 10_000,
      partition_onwire_limit: 5,
      # Under the broker's limit, which brod's own count of a batch's bytes would overshoot.
      max_batch_size: 900_000,
      max_linger_ms: 5,
      max_linger_count: 1000
    ]
  end

  @impl true
  def producer(job, sink) do
    client = Brod.start_client(job)
    :ok = :brod.start_producer(client, job.topic, job.settings)
    {client, sink}
  end

  # brod has no callback for a failure: the producer exits, and the count falls short.
  @impl true
  def sender({client, sink}, topic, partition) do
    {:ok, producer} = :brod.get_producer(client, topic, partition)
    callback = fn partition, _offset -> Sink.produced(sink, partition) end
    &:brod.produce_cb(producer, &1, &2, callback)
  end

  @impl true
  def sync_send({client, _sink}, records) do
    records
    |> Enum.group_by(&{&1.topic, &1.partition}, &{&1.key, &1.value})
    |> Enum.map(fn {{topic, partition}, batch} ->
      {:ok, call} = :brod.produce(client, topic, partition, "", batch)
      call
    end)
    |> Enum.each(&(:ok = :brod.sync_produce_request(&1)))

    length(records)
  end
end
