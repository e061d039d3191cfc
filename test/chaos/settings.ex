defmodule KafkaClient.Test.Chaos.Settings do
  @moduledoc """
  The brokers' and clients' settings, with `:short` or `:default` timeouts.

  No client can recover sooner than it can tell silence from slowness, so a run with silent faults
  shortens the timeouts. docs/guarantees.md lists them.
  """

  @broker %{
    "min.insync.replicas" => 2,
    "transaction.state.log.min.isr" => 2,
    "broker.session.timeout.ms" => 2000,
    "broker.heartbeat.interval.ms" => 250,
    # A broker that came back must lead again, or its next fault would hit nothing.
    "auto.leader.rebalance.enable" => true,
    "leader.imbalance.check.interval.seconds" => 2
  }

  @network %{
    "request.timeout.ms" => 1500,
    "socket.connection.setup.timeout.ms" => 1000,
    "socket.connection.setup.timeout.max.ms" => 1500,
    "metadata.max.age.ms" => 3000
  }

  @session %{"session.timeout.ms" => 2000, "heartbeat.interval.ms" => 200}

  @doc "The brokers' properties, which include the session of a KIP-848 member."
  def broker(:short), do: Map.put(@broker, "group.consumer.session.timeout.ms", 2000)

  def broker(:default) do
    Map.merge(@broker, %{
      "group.consumer.session.timeout.ms" => 45_000,
      "group.consumer.heartbeat.interval.ms" => 5000
    })
  end

  @doc "The options of a reader whose protocol is `:eager`, `:cooperative`, `:kip848` or `:none`."
  def reader(:default, protocol), do: [consumer_params: protocol(protocol)]

  def reader(:short, protocol) do
    session = if protocol in [:eager, :cooperative], do: @session, else: %{}
    params = @network |> Map.merge(session) |> Map.merge(protocol(protocol))
    [consumer_params: params, commit_interval: 250, drain: 500]
  end

  @doc "A writer's params. The hasty one gives up on records during the longer faults."
  def writer(timeouts, "patient"), do: Map.put(network(timeouts), "compression.type", "lz4")
  def writer(:short, "hasty"), do: Map.put(@network, "delivery.timeout.ms", 2000)
  def writer(:default, "hasty"), do: %{}

  @doc "The params that every client shares, Java's too."
  def network(:short), do: @network
  def network(:default), do: %{}

  defp protocol(:cooperative), do: %{"partition.assignment.strategy" => "cooperative-sticky"}
  defp protocol(:kip848), do: %{"group.protocol" => "consumer"}
  defp protocol(_eager_or_none), do: %{}
end
