# Seeds the targets that read a broker's bytes, with what a real broker and Java members send.
defmodule Seeds do
  alias KafkaClient.{Admin, Producer}
  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.{Cluster, Java, Proxy}

  @assignors [
    {"range", "RangeAssignor"},
    {"sticky", "StickyAssignor"},
    {"cooperative-sticky", "CooperativeStickyAssignor"}
  ]

  def run do
    {:ok, proxy} = Proxy.start_link(cluster: Cluster.shared())
    servers = Proxy.servers(proxy)
    Proxy.observe(proxy, :response, :any)

    {:ok, admin} = Admin.start_link(servers: servers)
    :ok = Admin.create_topics(admin, [{"orders", 3}, {"audit", 1}, {"spare", 1}])
    :ok = Admin.create_partitions(admin, %{"orders" => 6})
    {:ok, _configs} = Admin.describe_topics_config(admin, ["orders"])
    :ok = Admin.delete_topics(admin, ["spare"])

    {:ok, producer} = Producer.start_link(servers: servers)
    [{:ok, _}] = producer |> Producer.sync_send([%{topic: "audit"}], 60_000) |> Enum.to_list()

    for protocol <- ["classic", "consumer"], do: consume(servers, admin, protocol)
    for {_name, class} <- @assignors, do: share(servers, class)
    write(frames())
  end

  defp consume(servers, admin, group) do
    params = %{"group.protocol" => group}
    options = [group_id: group, subscriptions: ["audit"], consumer_params: params]
    {:ok, poller} = Poller.start_link([servers: servers, processor: self()] ++ options)
    receive do: ({^poller, {:record, record}} -> Poller.ack(record))
    {:ok, _lag} = Admin.consumer_group_lag(admin, group)
    {:ok, _groups} = Admin.list_consumer_groups(admin)
    Poller.stop(poller)
    {:ok, _results} = Admin.delete_consumer_groups(admin, [group])
  end

  # The second member makes the first join again, with what it owns.
  defp share(servers, class) do
    properties = %{
      "partition.assignment.strategy" => "org.apache.kafka.clients.consumer.#{class}",
      "heartbeat.interval.ms" => 100
    }

    members =
      for topics <- [["orders", "audit"], ["orders"]] do
        member = Java.member(servers, class, topics, properties: properties)
        receive do: ({^member, {:assigned, [_ | _]}} -> member)
      end

    Enum.each(members, &Java.close/1)
  end

  defp frames do
    receive do
      {:frame, frame} -> [frame | frames()]
    after
      0 -> []
    end
  end

  defp write(frames) do
    joins = for %{api: :join_group, request: request} <- frames, do: request.bytes
    syncs = for %{api: :sync_group, bytes: bytes} <- frames, do: bytes

    for {name, _class} <- @assignors do
      subscriptions = Enum.uniq(payloads(joins, name))
      for bytes <- subscriptions ++ payloads(syncs, name), do: seed("groups", bytes)
      seed("groups", Enum.join(subscriptions, "|"))
    end

    for few <- frames |> Enum.uniq_by(& &1.api) |> Enum.chunk_every(3),
        do: seed("frames", [7 | for(%{bytes: it} <- few, do: [<<byte_size(it)::32>>, it])])

    for %{request: %{bytes: <<key::16, version::16, _::binary>>}, bytes: bytes} <-
          Enum.uniq_by(frames, &{&1.api, &1.version, byte_size(&1.bytes)}),
        do: seed("responses", [key, version, bytes])
  end

  # A subscription or an assignment follows its assignor's name, and is short enough for its length
  # to take one byte.
  defp payloads(messages, name) do
    for message <- messages,
        [_head, <<size, rest::binary>>] <- [
          :binary.split(message, <<byte_size(name) + 1>> <> name)
        ],
        size in 2..127,
        do: binary_part(rest, 0, size - 1)
  end

  defp seed(target, bytes) do
    directory = Path.join([__DIR__, "corpus", target])
    File.mkdir_p!(directory)
    File.write!(Path.join(directory, Base.encode16(:erlang.md5(bytes))), bytes)
  end
end

Seeds.run()
