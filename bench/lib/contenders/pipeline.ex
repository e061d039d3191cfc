defmodule Bench.Contenders.Pipeline do
  @moduledoc "One Broadway pipeline, fed by our producer, by BroadwayKafka or from memory."

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, Broadway}

  alias Bench.Contenders.{Brod, MemoryMessages, Ours}
  alias Bench.{Job, Sink}

  @shape [producers: 2, processors: 4]

  @impl true
  def settings({_source, :defaults}, _cell), do: @shape

  def settings({:brod, :tuned}, cell) do
    @shape ++
      [
        max_demand: 100,
        offset_commit_on_ack: false,
        receive_interval: 100,
        max_bytes: max_bytes(cell),
        # It fetches one partition at a time, so an idle one holds up the rest.
        max_wait_time: 1
      ]
  end

  def settings({_source, :tuned}, _cell), do: @shape ++ [max_demand: 100]

  # The busy partition has to wait for a fetch from every idle one, so its own must count.
  defp max_bytes(%{data: %{only_partition: 0}}), do: 2_097_152
  defp max_bytes(cell), do: Brod.max_bytes(:message_set, cell)

  @impl true
  def consume(%{contender: %{mode: {source, _tuning}}} = job, sink, group) do
    {shape, settings} = Keyword.split(job.settings, [:producers, :processors, :max_demand])
    processors = [concurrency: shape[:processors]] ++ Keyword.take(shape, [:max_demand])

    # The Kafka producers route by partition themselves.
    routing = if source == :memory, do: [partition_by: & &1.metadata.partition], else: []

    {:ok, _} =
      Broadway.start_link(__MODULE__,
        name: Job.client_name(),
        context: sink,
        producer: [module: source(source, job, settings, group), concurrency: shape[:producers]],
        processors: [default: processors ++ routing]
      )
  end

  defp source(:ours, job, settings, group),
    do: {KafkaClient.BroadwayProducer, Ours.consumer_options(job, settings, group)}

  defp source(:memory, job, _settings, _group), do: {MemoryMessages, data: job.cell.data}

  defp source(:brod, job, settings, group) do
    {fetch_config, settings} = Keyword.split(settings, [:max_bytes, :max_wait_time])

    {BroadwayKafka.Producer,
     [
       hosts: [Job.endpoint(job)],
       group_id: group,
       topics: [job.topic],
       offset_reset_policy: :earliest,
       fetch_config: fetch_config,
       client_config: Brod.client_config(job)
     ] ++ settings}
  end

  @doc false
  @spec handle_message(atom, message, Sink.t()) :: message when message: map
  def handle_message(_processor, %{metadata: metadata} = message, sink) do
    Sink.consumed(sink, metadata.partition, metadata.offset, 1)
    message
  end

  @doc false
  @spec process_name(atom, String.t()) :: atom
  def process_name(pipeline, base), do: :"#{pipeline}.Broadway.#{base}"
end
