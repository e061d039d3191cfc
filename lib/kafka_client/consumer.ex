defmodule KafkaClient.Consumer do
  @schema KafkaClient.Consumer.Settings.schema(
            handler: [
              type: {:function, 1},
              required: true,
              doc: "Called with each `t:notification/0`."
            ],
            max_batch_size: [
              type: {:or, [:count, {:in, [:infinity]}]},
              default: :infinity,
              doc: "The most records in one call. A call never waits for more to arrive."
            ],
            on_error: [
              type: {:or, [{:in, [:retry, :skip]}, {:function, 2}]},
              default: :retry,
              doc: "What follows a handler that raises or throws. See `t:on_error/0`."
            ],
            drain: [default: 5000]
          )

  @moduledoc """
  Calls a function with each partition's records, in a process per partition.

      KafkaClient.Consumer.start_link(
        servers: ["localhost:9092"],
        group_id: "billing",
        subscriptions: ["orders"],
        handler: fn
          {:records, records} -> Enum.each(records, &IO.inspect(&1.value))
          _assignment -> :ok
        end
      )

  Partitions run side by side, and each one's records in order. Records are acked when the handler
  returns. The consumer's own process calls the handler with the other notifications, and no record
  is handled before its `:assigned` call has returned.

  On a stop or a revoke, the calls that are running get `:drain` milliseconds, and what they finish
  is committed. Late ones are killed, and waiting records are left to the next owner.

  If the poller dies, the consumer exits with its reason. If a partition's process dies, the reason
  is `{:partition_exited, {topic, partition}, reason}`.

  The control calls of `KafkaClient.Consumer.Poller` take a consumer too.

  ## Options

  #{KafkaClient.Options.docs(@schema)}
  """

  use GenServer

  alias KafkaClient.Client
  alias KafkaClient.Consumer.{Feed, Poller, Settings, Workers}
  alias KafkaClient.Consumer.Poller.Server

  @type handler :: (notification -> any)
  @type batch_size :: pos_integer | :infinity

  @type notification ::
          {:records, [Poller.kafka_record(), ...]}
          | {:assigned | :unassigned, [KafkaClient.topic_partition()]}
          | :caught_up

  @typedoc """
  * `:retry` logs the error, waits from 0.1 up to 30 seconds and runs the batch again. Nothing past
    it is committed.
  * `:skip` logs the error and acks the batch.
  * A function decides, and is the place for dead-lettering. The batch is first run again one record
    at a time, and the function gets each record that fails, as a list, with the exception or
    `{:throw, value}`. If the function itself fails, that counts as `:retry`.
  """
  @type on_error ::
          :retry
          | :skip
          | ([Poller.kafka_record()], Exception.t() | {:throw, term} -> :retry | :skip)

  @type option ::
          Poller.option()
          | {:handler, handler}
          | {:max_batch_size, batch_size}
          | {:on_error, on_error}

  @enforce_keys [:poller, :handler, :workers]
  defstruct @enforce_keys

  @typep t :: %__MODULE__{poller: pid, handler: handler, workers: Workers.t()}

  @doc "The consumer bounds the time of its own stop, so its supervisor waits without limit."
  @spec child_spec([option]) :: Supervisor.child_spec()
  def child_spec(options), do: Client.child_spec(__MODULE__, options)

  @doc "Starts a consumer. A wrong option raises `ArgumentError`."
  @spec start_link([option]) :: GenServer.on_start()
  def start_link(options) do
    settings = Settings.new!(options, @schema)
    GenServer.start_link(__MODULE__, settings, Server.process_options(settings.name))
  end

  @doc """
  Lets running calls finish, commits, leaves the group and stops.

  In the consumer's own process, as on `:caught_up`, it returns at once and the stop follows.
  A call with records must leave the stop to another process, or it would wait for itself until
  `:drain` is over.
  """
  @spec stop(GenServer.server(), timeout) :: :ok | {:error, :not_found}
  def stop(server, timeout \\ :infinity) do
    if GenServer.whereis(server) == self(),
      do: GenServer.cast(self(), :stop),
      else: Client.stop(server, timeout)
  end

  @impl true
  def init(settings) do
    Process.flag(:trap_exit, true)
    poller = Server.start_link_for_caller(settings)
    {:ok, %__MODULE__{poller: poller, handler: settings.handler, workers: Workers.new(settings)}}
  end

  @impl true
  def handle_call({:control, request}, from, state) do
    Server.forward(state.poller, request, from)
    {:noreply, state}
  end

  @impl true
  def handle_cast(:stop, state), do: {:stop, :normal, state}

  @impl true
  def handle_info({poller, notification}, %{poller: poller} = state),
    do: handle_notification(notification, state)

  def handle_info({:EXIT, poller, reason}, %{poller: poller} = state), do: {:stop, reason, state}

  def handle_info({:EXIT, pid, reason}, state) do
    case Workers.exited(state.workers, pid) do
      {:finished, partition, workers} ->
        Server.release(state.poller, [partition])
        {:noreply, %{state | workers: workers}}

      {:died, partition, workers} ->
        {:stop, {:partition_exited, partition, reason}, %{state | workers: workers}}

      # Something that the handler linked to us.
      :unknown ->
        if reason == :normal, do: {:noreply, state}, else: {:stop, reason, state}
    end
  end

  def handle_info(_other, state), do: {:noreply, state}

  @impl true
  def handle_continue(notification, state) do
    state.handler.(notification)
    {:noreply, state}
  end

  @impl true
  def terminate(_reason, state) do
    Workers.stop_all(state.workers)
    Poller.stop(state.poller)
  end

  @spec handle_notification(Poller.notification() | {:feed, Feed.t()}, t) ::
          {:noreply, t} | {:noreply, t, {:continue, notification}}
  defp handle_notification({:feed, feed}, state) do
    Workers.feed(state.workers, feed)
    {:noreply, state}
  end

  defp handle_notification({:revoking, partitions}, state),
    do: {:noreply, %{state | workers: Workers.finish(state.workers, partitions)}}

  # The handler runs in a continuation, so that `terminate/2` knows the workers if it raises.
  defp handle_notification(notification, state) do
    workers =
      case notification do
        {:assigned, partitions} -> Workers.start(state.workers, partitions)
        {:unassigned, partitions} -> Workers.stop(state.workers, partitions)
        :caught_up -> state.workers
      end

    {:noreply, %{state | workers: workers}, {:continue, notification}}
  end
end
