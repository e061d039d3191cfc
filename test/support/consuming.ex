defmodule KafkaClient.Test.Consuming do
  @moduledoc "Starts consumers that end with the test, and waits for what they send."

  import ExUnit.Assertions
  import ExUnit.Callbacks
  import KafkaClient.Test.Case, only: [receive_records: 3]

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.{Cluster, Java, Proxy}

  @doc """
  Starts a poller whose processor is the caller. `target` is a cluster or a list of servers.
  `:params` is short for `:consumer_params`.
  """
  def start_poller!(target, subscriptions, options \\ []) do
    options = Keyword.put_new(options, :processor, self())
    start!(Poller, target, subscriptions, options)
  end

  @doc "As `start_poller!/3`, for a `KafkaClient.Consumer`."
  def start_consumer!(target, subscriptions, options),
    do: start!(KafkaClient.Consumer, target, subscriptions, options)

  @doc "Runs a poller that is expected to fail, and returns its exit reason."
  def exit_reason(target, subscriptions, options) do
    Process.flag(:trap_exit, true)

    {:ok, poller} =
      Poller.start_link([processor: self()] ++ options(target, subscriptions, options))

    assert_receive {:EXIT, ^poller, reason}
    reason
  end

  @doc "Starts a proxy, and returns it with its servers."
  def proxied(cluster) do
    proxy = KafkaClient.Test.Case.start_proxy!(cluster)
    {proxy, Proxy.servers(proxy)}
  end

  @doc "Creates a topic and seeds it, by the options of `Java.seed/4` and `:partitions` and `:configs`."
  def seeded_topic!(cluster, count, options \\ []) do
    {topic_options, options} = Keyword.split(options, [:partitions, :configs, :replicas])
    topic = KafkaClient.Test.Case.create_topic!(cluster, topic_options)
    Java.seed(cluster, topic, count, options)
    topic
  end

  @doc "Receives and acks `count` records."
  def consume(poller, count), do: receive_records(poller, count, &Poller.ack/1)

  @doc "Receives and acks records until `:caught_up`."
  def consume_all(poller), do: consume_all(poller, [])

  @doc "Fails if the poller sends a record soon."
  def refute_records(poller, timeout \\ 100) do
    refute_receive {^poller, {:record, _}}, timeout
    refute_received {^poller, {:records, _}}
  end

  @doc "The offsets of these records, or of those of one partition."
  def offsets(records), do: Enum.map(records, & &1.offset)

  def offsets(records, partition),
    do: for(%{partition: ^partition} = it <- records, do: it.offset)

  def values(records), do: Enum.map(records, & &1.value)

  @doc "Records as `Java.read/3` returns them. Each partition keeps its order of delivery."
  def as_read(records) do
    records
    |> Enum.map(&Map.drop(&1, [:port, :received_at]))
    |> Enum.sort_by(&{&1.topic, &1.partition})
  end

  @doc "One partition's entry in `Poller.stats/1`."
  def stats(server, partition), do: Poller.stats(server)[partition]

  defp start!(module, target, subscriptions, options) do
    child = {module, options(target, subscriptions, options)}
    start_supervised!(child, id: make_ref(), restart: :temporary)
  end

  defp options(target, subscriptions, options) do
    {params, options} = Keyword.pop(options, :params)

    [servers: Cluster.servers(target), subscriptions: subscriptions, consumer_params: params] ++
      options
  end

  defp consume_all(poller, received) do
    receive do
      {^poller, :caught_up} ->
        Enum.reverse(received)

      {^poller, {kind, records}} when kind in [:record, :records] ->
        Poller.ack(records)
        consume_all(poller, Enum.reverse(List.wrap(records), received))
    after
      Application.fetch_env!(:ex_unit, :assert_receive_timeout) ->
        flunk("received #{length(received)} records, but :caught_up never came")
    end
  end
end
