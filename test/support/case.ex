defmodule KafkaClient.Test.Case do
  @moduledoc """
  The case template for tests against Kafka.

  Each test gets the shared `:cluster` and its `:servers`, and a unique `:topic` (not created) and
  `:group`. A `:cluster` from `setup_all`, or from the tag `cluster: options`, replaces the shared one.
  """

  use ExUnit.CaseTemplate

  alias KafkaClient.Test.{Cluster, Java, Proxy}

  using do
    quote do
      import KafkaClient.Test.Case
      import KafkaClient.Test.Logs, only: [watch_logs: 0, assert_log: 3]
      import KafkaClient.Test.Wait

      alias KafkaClient.Test.{Cluster, History, Java, Kcat, Ports, Proxy}, warn: false
      alias KafkaClient.Test.Proxy.Frame, warn: false
    end
  end

  setup context do
    cluster =
      case context[:cluster] do
        nil -> Cluster.shared()
        options when is_list(options) -> start_cluster!(options)
        cluster -> cluster
      end

    [
      cluster: cluster,
      servers: Cluster.servers(cluster),
      topic: unique("topic"),
      group: unique("group")
    ]
  end

  @doc "A name that no other test of this run has, and that no other such name starts with."
  def unique(prefix), do: "#{prefix}-#{System.unique_integer([:positive])}x"

  @doc "Creates a topic with a unique name, by the options of `Java.Admin.create_topic/3`."
  def create_topic!(cluster, options \\ []) do
    topic = unique("topic")
    :ok = Java.Admin.create_topic(cluster, topic, options)
    topic
  end

  @doc "Starts a cluster that ends with the test, or with the module if called in `setup_all`."
  def start_cluster!(options \\ []), do: start_supervised!({Cluster, options}, id: make_ref())

  @doc "Starts a proxy of this test's own in front of a cluster."
  def start_proxy!(cluster, options \\ []),
    do: start_link_supervised!({Proxy, [cluster: cluster] ++ options}, id: make_ref())

  @doc """
  Receives `{source, {:record, _}}` and `{source, {:records, _}}` until there are at least `count`
  records, and returns them in order. `each` sees every record as it arrives, to ack it, say.
  """
  def receive_records(source, count, each \\ fn _record -> :ok end),
    do: receive_records(source, count, each, [])

  defp receive_records(_source, missing, _each, received) when missing <= 0,
    do: Enum.reverse(received)

  defp receive_records(source, missing, each, received) do
    receive do
      {^source, {kind, records}} when kind in [:record, :records] ->
        records = List.wrap(records)
        Enum.each(records, each)
        receive_records(source, missing - length(records), each, Enum.reverse(records, received))
    after
      Application.fetch_env!(:ex_unit, :assert_receive_timeout) ->
        flunk("received #{length(received)} records, but #{missing} more never came")
    end
  end
end
