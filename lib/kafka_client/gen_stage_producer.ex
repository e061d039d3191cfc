defmodule KafkaClient.GenStageProducer do
  @schema KafkaClient.Pipeline.Schema.new(
            dispatcher: [
              type: :module_with_options,
              doc: """
              A `GenStage.Dispatcher`, as `module` or `{module, options}`. By default, records go
              to the consumer with the highest demand.
              """
            ],
            demand: [
              type: {:in, [:forward, :accumulate]},
              default: :forward,
              doc: "With `:accumulate`, nothing is emitted before `GenStage.demand/2` says so."
            ]
          )

  @moduledoc """
  A GenStage producer whose events are Kafka records. It needs the `:gen_stage` package.

      {:ok, producer} =
        KafkaClient.GenStageProducer.start_link(
          servers: ["localhost:9092"],
          group_id: "billing",
          subscriptions: ["orders"]
        )

      for record <- GenStage.stream([producer]) do
        IO.inspect(record.value)
        KafkaClient.Consumer.Poller.ack(record)
      end

  Ack every record with `KafkaClient.Consumer.Poller.ack/1`, also those that a stage filters out.
  When a consumer exits or cancels, all that is unacked is emitted again.
  [Pipelines](pipelines.md) has the details.

  If the poller dies, the producer exits with its reason. The control calls of
  `KafkaClient.Consumer.Poller` take a producer too.

  ## Options

  #{KafkaClient.Options.docs(@schema)}
  """

  @compile {:no_warn_undefined, GenStage}

  alias KafkaClient.Consumer.{Poller, Settings}
  alias KafkaClient.Consumer.Poller.Server
  alias KafkaClient.{Client, Error}
  alias KafkaClient.Pipeline.{Dispatcher, Source, Succession}

  @type option ::
          Poller.option()
          | {:dispatcher, module | {module, keyword}}
          | {:demand, :forward | :accumulate}
          | {:notify, GenServer.server()}

  @enforce_keys [:source, :withdrawn]
  defstruct [consumers: []] ++ @enforce_keys

  @typep t :: %__MODULE__{
           source: Source.t(),
           withdrawn: Dispatcher.withdrawn(),
           consumers: [pid]
         }
  @typep noreply :: {:noreply, [Poller.kafka_record()], t}

  @doc "The producer bounds the time of its own stop, so its supervisor waits without limit."
  @spec child_spec([option]) :: Supervisor.child_spec()
  def child_spec(options), do: Client.child_spec(__MODULE__, options)

  @doc "Starts a producer. A wrong option raises `ArgumentError`."
  @spec start_link([option]) :: GenServer.on_start()
  def start_link(options) do
    settings = settings!(options)
    GenStage.start_link(__MODULE__, settings, Server.process_options(settings.name))
  end

  @doc """
  Stops emitting for good, waits for the acks of what was emitted, and commits.

  Call it before you stop the consumers, and nothing is repeated. The producer stays in its group
  until it is stopped. `timeout` bounds the wait, and defaults to the `:drain` option. What is acked
  by then is committed in any case.
  """
  @spec drain(GenServer.server(), timeout | nil) :: :ok | {:error, :timeout | Error.t()}
  def drain(producer, timeout \\ nil)
      when timeout in [nil, :infinity] or (is_integer(timeout) and timeout >= 0) do
    drained = GenServer.call(producer, {:drain, timeout}, :infinity)
    with :ok <- Poller.commit(producer), do: drained
  end

  @doc false
  @spec settings!([option]) :: Settings.t()
  def settings!(options), do: Settings.new!(options, @schema)

  @doc false
  @spec init(Settings.t()) :: {:producer, t, keyword}
  def init(settings) do
    state = %__MODULE__{
      source: Source.start_link(settings),
      withdrawn: Dispatcher.new_withdrawn()
    }

    dispatcher =
      if settings.dispatcher,
        do: {Succession, around: settings.dispatcher},
        else: {Dispatcher, withdrawn: state.withdrawn}

    # A user's dispatcher may buffer what a departed consumer had asked for, and must not lose it.
    {:producer, state, demand: settings.demand, buffer_size: :infinity, dispatcher: dispatcher}
  end

  @doc false
  @spec handle_demand(pos_integer, t) :: noreply
  def handle_demand(demand, state), do: emit(Source.ask(state.source, demand), state)

  @doc false
  @spec handle_subscribe(:consumer, keyword, GenServer.from(), t) :: {:automatic, t}
  def handle_subscribe(:consumer, _options, {pid, _ref}, state) do
    # GenStage's dispatchers set a newcomer's demand against that of one who left, and say nothing.
    send(self(), :subscribed)
    {:automatic, put_consumers(state, [pid | state.consumers])}
  end

  @doc false
  @spec handle_cancel({:cancel | :down, term}, GenServer.from(), t) :: noreply
  def handle_cancel(_reason, {pid, _ref}, state) do
    state = %{state | source: Source.redeliver(state.source)}
    {:noreply, [], put_consumers(state, List.delete(state.consumers, pid))}
  end

  @doc false
  @spec handle_call(term, GenServer.from(), t) :: noreply
  def handle_call({:drain, timeout}, from, state),
    do: {:noreply, [], %{state | source: Source.drain(state.source, from, timeout)}}

  def handle_call({:control, request}, from, state) do
    Server.forward(state.source.poller, request, from)
    {:noreply, [], state}
  end

  @doc false
  @spec handle_info(term, t) :: noreply | {:stop, term, t}
  def handle_info(message, state) do
    case Source.handle_info(state.source, message) do
      {:ok, source} -> emit(source, state)
      {:stop, reason} -> {:stop, reason, state}
    end
  end

  @doc false
  @spec terminate(term, t) :: :ok
  def terminate(_reason, state), do: Source.stop(state.source)

  defp put_consumers(state, pids),
    do: %{state | consumers: pids, source: Source.send_to(state.source, pids)}

  defp emit(source, %{consumers: []} = state), do: {:noreply, [], %{state | source: source}}

  defp emit(source, state) do
    source = Source.ask(source, -Dispatcher.pop_withdrawn(state.withdrawn))
    {runs, source} = Source.take(source)
    {:noreply, events(runs), %{state | source: source}}
  end

  defp events([]), do: []
  defp events([{_feed, batch}]), do: batch.records
  defp events([{_feed, batch} | runs]), do: batch.records ++ events(runs)
end
