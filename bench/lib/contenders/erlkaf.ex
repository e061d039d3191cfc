defmodule Bench.Contenders.Erlkaf do
  @moduledoc "erlkaf's group consumer, given one message or a batch at a time."

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, :erlkaf}

  alias Bench.{Job, Sink}

  @impl true
  def settings(:batch, cell), do: [batch: 5000] ++ settings(:one_by_one, cell)
  def settings(:one_by_one, %{measure: Bench.Measure.Idle}), do: [fetch_wait_max_ms: 2000]

  def settings(:one_by_one, %{data: data} = cell) do
    [
      # Every partition polls on its own timer, so many partitions need a longer one.
      poll_idle_ms: max(div(data.partitions, 50), 1),
      fetch_queue_backoff_ms: 1,
      # Idle partitions would otherwise hold each fetch for half a second.
      fetch_wait_max_ms: 10,
      queued_min_messages: queued_min_messages(cell)
    ]
  end

  defp queued_min_messages(%{listener: :delayed}), do: 100_000
  defp queued_min_messages(%{data: %{size: size}}) when size < 1000, do: 10_000
  defp queued_min_messages(_cell), do: 1000

  @impl true
  def consume(job, sink, group) do
    {batch, settings} = Keyword.pop(job.settings, :batch)
    {polling, settings} = Keyword.split(settings, [:poll_idle_ms])
    mode = if batch, do: {:batch, batch}, else: :one_by_one
    callback = [callback_module: __MODULE__, callback_args: sink, dispatch_mode: mode] ++ polling

    :ok =
      :erlkaf.create_consumer_group(
        Job.client_name(),
        group,
        [{job.topic, callback}],
        # The other clients always check CRCs.
        [check_crcs: true] ++ client_config(job) ++ settings,
        auto_offset_reset: :smallest
      )
  end

  @spec client_config(Job.t()) :: keyword
  def client_config(job) do
    tls = if path = Job.ca_file(job), do: [security_protocol: :ssl, ssl_ca_location: path]

    [bootstrap_servers: Job.server(job), socket_nagle_disable: true, log_level: 3] ++
      List.wrap(tls)
  end

  @doc false
  @spec init(String.t(), integer, integer, Sink.t()) :: {:ok, Sink.t()}
  def init(_topic, _partition, _offset, sink), do: {:ok, sink}

  @doc false
  @spec handle_message(tuple | [tuple], Sink.t()) :: {:ok, Sink.t()}
  def handle_message([first | _] = messages, sink), do: report(first, length(messages), sink)
  def handle_message(message, sink), do: report(message, 1, sink)

  defp report({:erlkaf_msg, _topic, partition, offset, _key, _value, _headers, _ts}, count, sink) do
    Sink.consumed(sink, partition, offset, count)
    {:ok, sink}
  end
end
