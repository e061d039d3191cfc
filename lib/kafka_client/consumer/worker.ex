defmodule KafkaClient.Consumer.Worker do
  @moduledoc false
  # The process that calls a consumer's handler with one partition's records.

  use GenServer

  require Logger

  alias KafkaClient.Consumer
  alias KafkaClient.Consumer.{Backoff, Batch, Events, Feed, Heap}

  @enforce_keys [:handler, :max_batch_size, :on_error]
  defstruct [feed: nil, last_load: :unknown] ++ @enforce_keys

  @type options :: %{
          handler: Consumer.handler(),
          max_batch_size: Consumer.batch_size(),
          on_error: Consumer.on_error()
        }

  # An idle process keeps its last batch until it hibernates. Thousands of partitions that take
  # turns would so keep all that was read in this many milliseconds.
  @idle_after 50

  # A seek ends a back-off and sends no message, so the worker looks for one this often.
  @seek_interval 100

  @spec start_link(options) :: pid
  def start_link(options) do
    {:ok, pid} = GenServer.start_link(__MODULE__, options, hibernate_after: @idle_after)
    pid
  end

  @spec feed(pid, Feed.t()) :: term
  def feed(worker, feed), do: send(worker, {__MODULE__, {:feed, feed}})

  @doc "Makes the worker exit, as soon as its handler is not running."
  @spec finish(pid) :: term
  def finish(worker), do: send(worker, {__MODULE__, :finish})

  @impl true
  def init(options), do: {:ok, struct!(__MODULE__, options)}

  # The next batch waits for a timeout of 0, so that no message is ever behind it.
  @impl true
  def handle_info(:timeout, %{feed: %Feed{}} = state) do
    state = Heap.with_room(state.last_load, fn -> handle_batch(state) end)
    # Preempted in mid-batch, each of thousands of workers would hold one while the others run.
    if Feed.pending?(state.feed), do: :erlang.yield()
    continue(state)
  end

  def handle_info({__MODULE__, {:feed, feed}}, state),
    do: continue(%{state | feed: Feed.merge(state.feed, feed)})

  def handle_info({__MODULE__, :finish}, state), do: {:stop, :normal, state}

  # Such as a late reply to a call that the handler made.
  def handle_info(_other, state), do: continue(state)

  defp continue(state) do
    if state.feed && Feed.pending?(state.feed), do: {:noreply, state, 0}, else: {:noreply, state}
  end

  defp handle_batch(state) do
    case Feed.take(state.feed, state.max_batch_size) do
      {%{count: 0}, feed} ->
        %{state | feed: feed}

      {batch, feed} ->
        state = %{state | feed: feed, last_load: Heap.load(batch)}
        Feed.started(feed, batch)
        run(batch, state, 0)
        state
    end
  end

  defp run(%{records: [first | rest] = records, last: last} = batch, state, failures) do
    case call(records, state) do
      :ok ->
        Feed.ack(first, last)

      {:failed, _failure} when is_function(state.on_error) and rest != [] ->
        Enum.each(records, &run_after(0, Batch.of(&1), state, failures))

      {:failed, failure} ->
        decision = decide(state.on_error, records, failure)
        backoff = Backoff.milliseconds(failures + 1)
        log(decision, first, last, failure, backoff)

        case decision do
          :skip -> Feed.ack(first, last)
          :retry -> run_after(backoff, batch, state, failures + 1)
        end
    end
  end

  defp run_after(wait, batch, state, failures) do
    receive do
      {__MODULE__, :finish} -> exit(:normal)
    after
      min(wait, @seek_interval) ->
        cond do
          not Feed.open?(state.feed) -> :ok
          wait > @seek_interval -> run_after(wait - @seek_interval, batch, state, failures)
          true -> run(batch, state, failures)
        end
    end
  end

  defp call(records, %{handler: handler, feed: feed}) do
    if :handler in feed.watched,
      do: Events.handler_span(records, fn -> handler.({:records, records}) end),
      else: handler.({:records, records})

    :ok
  catch
    kind, reason when kind != :exit -> {:failed, {kind, reason, __STACKTRACE__}}
  end

  defp decide(decision, _records, _failure) when is_atom(decision), do: decision

  defp decide(on_error, records, {kind, reason, stacktrace}) do
    error =
      if kind == :throw, do: {:throw, reason}, else: Exception.normalize(kind, reason, stacktrace)

    case on_error.(records, error) do
      decision when decision in [:retry, :skip] -> decision
      other -> raise ArgumentError, "expected :retry or :skip, got: #{inspect(other)}"
    end
  catch
    kind, reason ->
      failure = Exception.format(kind, reason, __STACKTRACE__)
      Logger.error("KafkaClient consumer: the :on_error function failed\n" <> failure)
      :retry
  end

  defp log(decision, first, last, {kind, reason, stacktrace}, backoff) do
    outlook = if decision == :skip, do: "skipping them", else: "trying again in #{backoff} ms"

    Logger.error(
      "KafkaClient consumer: the handler failed on topic #{first.topic} partition " <>
        "#{first.partition} offsets #{first.offset} to #{last}; #{outlook}\n" <>
        Exception.format(kind, reason, stacktrace)
    )
  end
end
