defmodule Bench.Contenders.Ours do
  @moduledoc "Our consumers, on their default settings. Each acks what it is given."

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, GenStage}

  alias Bench.{Job, Sink}
  alias KafkaClient.Consumer
  alias KafkaClient.Consumer.Poller

  @impl true
  def settings(_mode, %{heartbeat_ms: nil}), do: []
  def settings(_mode, %{heartbeat_ms: ms}), do: ["heartbeat.interval.ms": ms]

  @impl true
  def consume(%{contender: %{mode: {interface, membership}}} = job, sink, group) do
    group = if membership == :group, do: group
    start(interface, consumer_options(job, job.settings, group), sink)
  end

  @spec consumer_options(Job.t(), keyword, String.t() | nil) :: keyword
  def consumer_options(job, settings, group),
    do: [subscriptions: [job.topic], group_id: group] ++ options(job, settings, :consumer_params)

  @doc "The options of any client. Settings with a dot in their name are Java keys."
  @spec options(Job.t(), keyword, atom) :: keyword
  def options(job, settings, params_key) do
    {params, options} = Enum.split_with(settings, fn {key, _} -> "#{key}" =~ "." end)
    params = Map.new(params ++ tls(Job.ca_file(job)), fn {key, value} -> {"#{key}", value} end)
    [{:servers, [Job.server(job)]}, {params_key, params} | options]
  end

  defp tls(nil), do: []

  defp tls(ca_file) do
    ["security.protocol": "SSL", "ssl.truststore.type": "PEM", "ssl.truststore.location": ca_file]
  end

  defp start(:records, options, sink) do
    processor = spawn_link(fn -> process(sink) end)
    {:ok, _} = Poller.start_link([processor: processor] ++ options)
  end

  defp start(:batches, options, sink), do: start(:records, [delivery: :batches] ++ options, sink)

  defp start(:handler, options, sink) do
    handler = fn
      {:records, records} -> report(records, sink)
      _notification -> :ok
    end

    {:ok, _} = Consumer.start_link([handler: handler] ++ options)
  end

  defp start(:stream, options, sink),
    do: spawn_link(fn -> Enum.each(Consumer.Stream.new(options), &handle(&1, sink)) end)

  defp start(:gen_stage, options, sink) do
    {:ok, producer} = KafkaClient.GenStageProducer.start_link(options)
    {:ok, _} = GenStage.start_link(Bench.Contenders.Stage, {producer, sink, &Poller.ack/1})
  end

  defp process(sink) do
    receive do
      {_poller, notification} -> handle(notification, sink)
    end

    process(sink)
  end

  defp handle({:record, record}, sink) do
    Sink.consumed(sink, record.partition, record.offset, 1)
    Poller.ack(record)
  end

  defp handle({:records, records}, sink) do
    report(records, sink)
    Poller.ack(records)
  end

  defp handle(_notification, _sink), do: :ok

  defp report([first | _] = records, sink),
    do: Sink.consumed(sink, first.partition, first.offset, length(records))
end
