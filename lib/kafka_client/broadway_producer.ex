defmodule KafkaClient.BroadwayProducer do
  @schema KafkaClient.Pipeline.Schema.new(
            ordering: [
              type: {:in, [:partition, :key, :none]},
              default: :partition,
              doc: """
              What stays in order, by going through one processor and one batch processor. Only
              `:none` allows a `:partition_by` of your own.
              """
            ],
            on_failure: [
              type: {:in, [:retry, :skip]},
              default: :retry,
              doc: """
              A failed message is delivered again after 0.1 up to 30 seconds, or else acked.
              `Broadway.Message.configure_ack/2` takes this option for one message.
              """
            ],
            max_unacked_records: [
              default: nil,
              doc: """
              A partition pauses when this many of its records are unacked, and resumes at half.
              The default is 1000, or more if the pipeline's demand and batches need it.
              """
            ],
            max_unacked_bytes: [
              default: nil,
              doc: """
              The same, for the bytes in their values. The default is 1,000,000, or 64 MiB in a
              pipeline that has batchers.
              """
            ],
            drain: [
              default: nil,
              doc: """
              Milliseconds that messages in flight get to finish when their partition is given up.
              The default is 5000, or 4000 more than the longest `:batch_timeout` or rate limiting
              `:interval` if that is more, since a revoke does not flush a batch.
              """
            ],
            stuck_after: [
              default: nil,
              doc: """
              When a partition's oldest message stays unacked for this many milliseconds, that is
              logged, and all that has been unacked for as long is delivered again. The default is
              a minute more than the longest `:batch_timeout` or rate limiting `:interval`.
              """
            ]
          )
          |> Keyword.delete(:name)

  @moduledoc """
  A Broadway producer for Kafka. It needs the `:broadway` package.

      Broadway.start_link(MyPipeline,
        name: MyPipeline,
        producer: [
          module:
            {KafkaClient.BroadwayProducer,
             servers: ["localhost:9092"], group_id: "billing", subscriptions: ["orders"]},
          concurrency: 2
        ],
        processors: [default: [concurrency: 8]]
      )

  Each producer is a member of the group. A message's `data` is the record's value, its `batch_key`
  is `{topic, partition}`, and its metadata is `t:metadata/0`.

  No commit passes a message that has failed or is lost with a stage; it is delivered again.
  [Pipelines](pipelines.md) has the details, and [Coming from brod](migration-brod.md) the way over
  from BroadwayKafka.

  The control calls of `KafkaClient.Consumer.Poller` take each of `Broadway.producer_names/1`.

  ## Options

  #{KafkaClient.Options.docs(@schema)}
  """

  alias KafkaClient.Consumer.Feed
  alias KafkaClient.Consumer.Poller.Server
  alias KafkaClient.Pipeline.{Messages, Routes, Source, Stages, Succession, Topology}

  @typedoc """
  `:ts` is the record's timestamp, and `:failures` counts its failed deliveries by this producer.
  `:route` chooses the processor and the batch processor, so leave it in place.
  """
  @type metadata :: %{
          topic: KafkaClient.topic(),
          partition: KafkaClient.partition(),
          offset: KafkaClient.offset(),
          key: binary | nil,
          ts: KafkaClient.timestamp(),
          headers: [{binary, binary | nil}],
          failures: non_neg_integer,
          route: non_neg_integer
        }

  @enforce_keys [:source, :stages, :routes, :on_failure]
  defstruct @enforce_keys

  @typep t :: %__MODULE__{
           source: Source.t(),
           stages: Stages.t(),
           routes: Routes.t(),
           on_failure: Messages.on_failure()
         }
  @typep noreply :: {:noreply, [Messages.message()], t}

  @doc false
  @spec prepare_for_start(module, keyword) :: {[], keyword}
  def prepare_for_start(module, broadway) do
    {producer, options} = broadway[:producer][:module]
    {plan, broadway} = Topology.prepare!(module, broadway, options, @schema)

    # Broadway keeps these options, and puts them in its telemetry. The plan prints no secret.
    {[], put_in(broadway[:producer][:module], {producer, plan: plan})}
  end

  @doc false
  @spec init(keyword) :: {:producer, t, keyword}
  def init(options) do
    plan = options[:plan] || raise ArgumentError, "init/1 needs what prepare_for_start/2 returns"
    settings = Enum.at(plan.members, options[:broadway][:index])
    Succession.install()

    state = %__MODULE__{
      source: Source.start_link(settings),
      stages: Stages.watch(plan.stages),
      routes: Routes.new(settings.ordering, plan.id),
      on_failure: settings.on_failure
    }

    # Pushed messages use up demand behind our back, so a few of ours may have to wait there.
    {:producer, state, buffer_size: :infinity}
  end

  @doc false
  @spec handle_demand(pos_integer, t) :: noreply
  def handle_demand(demand, state), do: emit(Source.ask(state.source, demand), state)

  @doc false
  @spec handle_call(term, GenServer.from(), t) :: noreply
  def handle_call({:control, request}, from, state) do
    Server.forward(state.source.poller, request, from)
    {:noreply, [], state}
  end

  @doc false
  @spec handle_info(term, t) :: noreply | {:stop, term, t}
  def handle_info(message, state) do
    case Stages.handle_info(state.stages, message) do
      {:down, stages} -> emit(Source.redeliver(state.source), %{state | stages: stages})
      {:ok, stages} -> pass_on(message, %{state | stages: stages})
    end
  end

  @doc false
  @spec prepare_for_draining(t) :: noreply
  def prepare_for_draining(state),
    do: {:noreply, [], %{state | source: Source.halt(state.source)}}

  @doc false
  @spec terminate(term, t) :: :ok
  def terminate(_reason, state) do
    # Broadway stops its other stages first, and their exits may still be in the mailbox.
    source =
      if Stages.alive?(state.stages), do: state.source, else: Source.redeliver(state.source)

    Source.stop(source)
  end

  defp pass_on(message, state) do
    case Source.handle_info(state.source, message) do
      {:ok, source} -> emit(source, reroute(state, message))
      {:stop, reason} -> {:stop, reason, state}
    end
  end

  defp reroute(%{source: %{poller: poller}} = state, {poller, notification}),
    do: %{state | routes: Routes.update(state.routes, notification)}

  defp reroute(state, _message), do: state

  # A stage that is not watched could die with our messages and be replaced unnoticed.
  defp emit(source, state) do
    {runs, source} = if Stages.watched?(state.stages), do: Source.take(source), else: {[], source}
    {messages, source} = messages(runs, source, state)
    {:noreply, messages, %{state | source: source}}
  end

  defp messages([], source, _state), do: {[], source}

  defp messages([{feed, %{records: records}} = run | runs], source, state) do
    {rest, source} = messages(runs, source, state)
    route = Routes.fetch!(state.routes, Feed.key(feed))

    case Source.pop_failures(source, run) do
      nil ->
        {Messages.prepend(records, route, state.on_failure, 0, rest), source}

      {counts, source} ->
        messages =
          List.foldr(Enum.zip(records, counts), rest, fn {record, failures}, rest ->
            Messages.prepend([record], route, state.on_failure, failures, rest)
          end)

        {messages, source}
    end
  end
end
