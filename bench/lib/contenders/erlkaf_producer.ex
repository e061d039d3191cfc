defmodule Bench.Contenders.ErlkafProducer do
  @moduledoc "erlkaf's producer. It waits for all replicas by default."

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, :erlkaf}

  alias Bench.Contenders.Erlkaf
  alias Bench.{Job, Sink}

  @impl true
  def settings(_mode, %{data: data}) do
    [
      compression_codec: data.codec,
      queue_buffering_max_ms: 5,
      queue_buffering_max_messages: 1_000_000,
      message_max_bytes: 1_048_576
    ]
  end

  @impl true
  def producer(job, sink) do
    report = fn
      :ok, message -> Sink.produced(sink, elem(message, 2))
      _failure, _message -> Sink.fault(sink)
    end

    name = Job.client_name()

    reporting = [
      delivery_report_callback: report,
      delivery_report_only_error: false,
      queue_buffering_overflow_strategy: :block_calling_process
    ]

    :ok = :erlkaf.create_producer(name, reporting ++ Erlkaf.client_config(job) ++ job.settings)
    :ok = :erlkaf.create_topic(name, job.topic)
    name
  end

  @impl true
  def sender(name, topic, partition),
    do: &:erlkaf.produce(name, topic, partition, &1, &2, :undefined)
end
