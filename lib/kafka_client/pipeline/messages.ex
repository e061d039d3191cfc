defmodule KafkaClient.Pipeline.Messages do
  @moduledoc false
  # Makes Broadway's messages out of records, and is their `Broadway.Acknowledger`.

  alias KafkaClient.Consumer.{Backoff, Feed, Poller, Runs}
  alias KafkaClient.{Native, Options}
  alias KafkaClient.Pipeline.{Redelivery, Routes}

  require Logger
  require Runs

  @typedoc "A `Broadway.Message`, which cannot be named while Broadway is optional."
  @type message :: %{:__struct__ => module, optional(atom) => term}
  @type on_failure :: :retry | :skip

  # It holds all that an ack needs, since a handler may change the rest of the message.
  @typep ack_data :: {Native.port_id(), KafkaClient.offset(), on_failure, non_neg_integer}

  @ack_options [on_failure: [type: {:in, [:retry, :skip]}]]

  @doc "Puts the records' messages in front of `rest`. Their acks go to the calling stage."
  @spec prepend([Poller.kafka_record()], Routes.route(), on_failure, non_neg_integer, [message]) ::
          [message]
  def prepend([], _route, _on_failure, _failures, rest), do: rest

  def prepend([record | records], route, on_failure, failures, rest) do
    %{topic: topic, partition: partition, offset: offset, key: key, port: port} = record
    %{value: value, timestamp: timestamp, headers: headers} = record

    message = %{
      __struct__: Broadway.Message,
      data: value,
      metadata: %{
        topic: topic,
        partition: partition,
        offset: offset,
        key: key,
        ts: timestamp,
        headers: headers,
        failures: failures,
        route: Routes.of_record(route, key, offset)
      },
      # Broadway hashes the middle element several times for each message, so it is only a pid.
      acknowledger: {__MODULE__, self(), {port, offset, on_failure, failures}},
      batcher: :default,
      batch_key: {topic, partition},
      batch_mode: :bulk,
      status: :ok
    }

    [message | prepend(records, route, on_failure, failures, rest)]
  end

  @spec ack(pid, [message], [message]) :: :ok
  def ack(_stage, successful, []), do: ack_all(successful)

  def ack(stage, successful, failed) do
    {skipped, retried} = Enum.split_with(failed, &match?({_, _, :skip, _}, ack_data(&1)))
    ack_all(successful)
    ack_all(skipped)

    retried
    |> Enum.group_by(&elem(ack_data(&1), 0))
    |> Enum.each(fn {port, messages} -> retry(stage, port, messages) end)
  end

  @spec configure(pid, ack_data, keyword) :: {:ok, ack_data}
  def configure(_stage, {port, offset, on_failure, failures}, options) do
    options = Options.validate!(options, @ack_options)
    {:ok, {port, offset, options.on_failure || on_failure, failures}}
  end

  defp ack_all([]), do: :ok

  defp ack_all([%{acknowledger: {_, _, {port, offset, _, _}}} = first | rest]) do
    {last, rest} = run_end(rest, port, offset)
    {topic, partition} = origin(first)
    Feed.ack(%{port: port, offset: offset, topic: topic, partition: partition}, last)
    ack_all(rest)
  end

  Runs.define_run_end(%{acknowledger: {_, _, {port, offset, _, _}}})

  defp retry(stage, port, [first | _] = messages) do
    failures =
      for %{acknowledger: {_, _, {_, offset, _, count}}} <- messages, do: {offset, count + 1}

    Redelivery.retry(stage, port, failures)

    # Broadway logs a handler that raises, but not a message that is marked as failed.
    [{offset, count} | others] = failures
    {topic, partition} = origin(first)
    more = if others == [], do: "", else: " and #{length(others)} more"

    Logger.warning(
      "KafkaClient pipeline: topic #{topic} partition #{partition} offset #{offset}#{more} " <>
        "failed; trying again in #{Backoff.milliseconds(count)} ms"
    )
  end

  defp ack_data(%{acknowledger: {_module, _stage, data}}), do: data

  defp origin(%{metadata: %{topic: topic, partition: partition}})
       when is_binary(topic) and is_integer(partition),
       do: {topic, partition}

  defp origin(_changed_by_a_handler), do: {nil, nil}
end
