defmodule KafkaClient.Consumer.Workers do
  @moduledoc false
  # A consumer's partition processes. The consumer links to them and traps their exits.

  alias KafkaClient.Consumer.{Feed, Settings, Worker}
  alias KafkaClient.Deadline

  @enforce_keys [:options, :drain]
  defstruct [pids: %{}, partitions: %{}, deadlines: %{}] ++ @enforce_keys

  @type t :: %__MODULE__{
          options: Worker.options(),
          drain: non_neg_integer,
          pids: %{KafkaClient.topic_partition() => pid},
          partitions: %{pid => KafkaClient.topic_partition()},
          deadlines: %{pid => Deadline.t()}
        }

  # Even with `drain: 0`, an idle process needs a moment to exit by itself.
  @least_drain 50

  @spec new(Settings.t()) :: t
  def new(settings) do
    options = Map.take(settings, [:handler, :max_batch_size, :on_error])
    %__MODULE__{options: options, drain: max(settings.drain, @least_drain)}
  end

  @spec start(t, [KafkaClient.topic_partition()]) :: t
  def start(workers, partitions) do
    Enum.reduce(partitions, workers, fn partition, workers ->
      pid = Worker.start_link(workers.options)
      pids = Map.put(workers.pids, partition, pid)
      %{workers | pids: pids, partitions: Map.put(workers.partitions, pid, partition)}
    end)
  end

  @spec feed(t, Feed.t()) :: :ok
  def feed(workers, feed) do
    if pid = workers.pids[Feed.key(feed)], do: Worker.feed(pid, feed)
    :ok
  end

  @doc "Tells these partitions' processes to exit after their running calls."
  @spec finish(t, [KafkaClient.topic_partition()]) :: t
  def finish(workers, partitions) do
    pids = pids(workers, partitions)
    Enum.each(pids, &Worker.finish/1)
    deadline = Deadline.new(workers.drain)
    %{workers | deadlines: Map.merge(Map.new(pids, &{&1, deadline}), workers.deadlines)}
  end

  @doc "As `finish/2`, but waits for them, and kills those that outlast the drain."
  @spec stop(t, [KafkaClient.topic_partition()]) :: t
  def stop(workers, partitions) do
    workers = finish(workers, partitions)

    Enum.reduce(pids(workers, partitions), workers, fn pid, workers ->
      await(pid, Deadline.left(workers.deadlines[pid]))
      forget(workers, pid)
    end)
  end

  @spec stop_all(t) :: t
  def stop_all(workers), do: stop(workers, Map.keys(workers.pids))

  @doc "Takes in an exit signal. A process that was not told to finish has died."
  @spec exited(t, pid | port) :: {:finished | :died, KafkaClient.topic_partition(), t} | :unknown
  def exited(workers, pid) do
    case workers.partitions do
      %{^pid => partition} ->
        outcome = if is_map_key(workers.deadlines, pid), do: :finished, else: :died
        {outcome, partition, forget(workers, pid)}

      %{} ->
        :unknown
    end
  end

  defp await(pid, timeout) do
    receive do
      {:EXIT, ^pid, _reason} -> :ok
    after
      timeout ->
        Process.exit(pid, :kill)
        await(pid, :infinity)
    end
  end

  defp forget(workers, pid) do
    {partition, partitions} = Map.pop!(workers.partitions, pid)
    pids = Map.delete(workers.pids, partition)
    %{workers | pids: pids, partitions: partitions, deadlines: Map.delete(workers.deadlines, pid)}
  end

  defp pids(workers, partitions), do: workers.pids |> Map.take(partitions) |> Map.values()
end
