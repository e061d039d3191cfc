defmodule KafkaClient.Test.Pipeline do
  @moduledoc """
  A Broadway pipeline whose callbacks are a test's functions, and what the pipeline tests share.
  """

  @compile {:no_warn_undefined, Broadway}

  import ExUnit.Assertions
  import KafkaClient.Test.Wait

  alias KafkaClient.Test.{Case, Consuming, Java}

  @doc "Options for a member of the test's group that rebalances and commits quickly."
  def options(context, topic, extra \\ []) do
    defaults = [
      servers: context.servers,
      group_id: context.group,
      subscriptions: [topic],
      commit_interval: 100,
      consumer_params: %{"heartbeat.interval.ms" => 100}
    ]

    Keyword.merge(defaults, extra)
  end

  @doc "Creates a topic with `count` numbered records, by the options of `Java.seed/4`."
  def seeded_topic!(context, partitions, count, options \\ []),
    do: Consuming.seeded_topic!(context.cluster, count, [partitions: partitions] ++ options)

  @doc """
  Starts a pipeline that ends with the test, and returns its name. It takes Broadway's options, and
  `:message`, `:batch` and `:failed` for the callbacks. The `:producer` needs no `:module`.
  """
  def start!(producer_options, options \\ []) do
    {callbacks, options} = Keyword.split(options, [:message, :batch, :failed])
    name = :"#{Case.unique("pipeline")}"
    module = {KafkaClient.BroadwayProducer, producer_options}

    options =
      [name: name, context: Map.new(callbacks), processors: [default: [concurrency: 2]]]
      |> Keyword.merge(options)
      |> Keyword.update(:producer, [module: module], &Keyword.put_new(&1, :module, module))

    ExUnit.Callbacks.start_supervised!(%{
      id: name,
      start: {Broadway, :start_link, [__MODULE__, options]},
      restart: :temporary,
      shutdown: :infinity
    })

    options[:name]
  end

  @doc "A callback that sends `{tag, metadata}` to the test for a message, or each of a list."
  def report(tag, test \\ self()) do
    fn messages ->
      for message <- List.wrap(messages),
          do: send(test, {tag, Map.merge(message.metadata, %{data: message.data, by: self()})})

      messages
    end
  end

  @doc "Receives `count` of `{tag, item}`, and returns the items in order."
  def collect(tag, count) do
    for _ <- 1..count//1 do
      assert_receive {^tag, item}
      item
    end
  end

  @doc "The `{tag, item}` that have arrived."
  def collected(tag) do
    receive do
      {^tag, item} -> [item | collected(tag)]
    after
      0 -> []
    end
  end

  @doc "The group's commits."
  defdelegate commits(context), to: KafkaClient.Test.Group, as: :committed

  @doc "The group's members."
  def members(context), do: Java.Admin.describe_group(context.cluster, context.group).members

  @doc "Waits for the group's commits to reach the end of a topic."
  def await_commits(context, topic) do
    ends = Java.Admin.end_offsets(context.cluster, topic)
    eventually(fn -> assert Map.take(commits(context), Map.keys(ends)) == ends end)
  end

  @doc "Asserts that the group has committed these records, and no others."
  def assert_committed(context, records) do
    assert_in_order(records)

    assert Map.reject(commits(context), &(elem(&1, 1) == 0)) ==
             Enum.frequencies_by(records, &{&1.topic, &1.partition})
  end

  @doc "Asserts that each partition's records came once each and in order, from the first."
  def assert_in_order(records) do
    for {_, offsets} <- Enum.group_by(records, &{&1.topic, &1.partition}, & &1.offset),
        do: assert(offsets == Enum.to_list(0..(length(offsets) - 1)))
  end

  @doc """
  The tags of a long test that needs Broadway. `--only` overrides an exclusion, so where Broadway
  is missing it is skipped instead.
  """
  def long_tags do
    skip = not Code.ensure_loaded?(Broadway) and "needs Broadway"
    [endurance: true, slow: true, timeout: 600_000, skip: skip]
  end

  @doc "The pids of a producer and its poller."
  def with_poller(producer) do
    pid = GenServer.whereis(producer)
    [{^pid, poller}] = Registry.lookup(KafkaClient.Registry, {:poller, pid})
    [pid, poller]
  end

  @doc "The sum of an item of `Process.info/2`."
  def total(pids, item), do: Enum.sum(for pid <- pids, do: elem(Process.info(pid, item), 1))

  @doc "A function that is true the first `times` that any process calls it."
  def first(times \\ 1) do
    calls = :atomics.new(1, [])
    fn -> :atomics.add_get(calls, 1, 1) <= times end
  end

  def handle_message(_processor, message, callbacks), do: call(callbacks[:message], message)
  def handle_batch(_batcher, messages, _info, callbacks), do: call(callbacks[:batch], messages)
  def handle_failed(messages, callbacks), do: call(callbacks[:failed], messages)

  def process_name({:via, Registry, {registry, key}}, base),
    do: {:via, Registry, {registry, {key, base}}}

  def process_name(name, base), do: :"#{name}.#{base}"

  defp call(nil, argument), do: argument
  defp call(callback, argument), do: callback.(argument)
end
