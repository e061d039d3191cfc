defmodule KafkaClient.Consumer.ConnectionsTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer.Poller

  setup_all do
    [backlog: seeded_topic!(Cluster.shared(), 4000, partitions: 2, value_size: 200)]
  end

  setup %{cluster: cluster} do
    {proxy, servers} = proxied(cluster)
    [proxy: proxy, proxied: servers]
  end

  describe "reconnecting" do
    test "it starts with the brokers down, says so once, and backs off", context do
      %{proxy: proxy, proxied: [address]} = context
      watch_logs()
      Proxy.hook(proxy, :request, :any, fn _frame -> :cut end, times: 5)
      began = System.monotonic_time(:millisecond)
      poller = start_poller!([address], [context.backlog])

      assert_log(poller, :warning, "cannot connect to the Kafka broker at #{address}")
      assert Poller.stats(poller) == %{}
      assert_whole(consume_all(poller))
      assert System.monotonic_time(:millisecond) - began > 500

      assert_log(poller, :info, "connected to the Kafka broker at #{address}")
      refute_received {:log, ^poller, _, _}
    end

    test "servers that are down or silent do not keep it from the others", context do
      {silent, silent_servers} = proxied(context.cluster)
      Proxy.blackhole(silent)
      servers = ["127.0.0.1:#{Ports.reserve()}"] ++ silent_servers ++ context.servers
      params = %{"socket.connection.setup.timeout.ms" => 600_000}

      servers
      |> start_poller!([context.backlog], params: params)
      |> consume_all()
      |> assert_whole()
    end

    test "connections that are cut at any point lose and repeat nothing", context do
      for api <- [:api_versions, :metadata, :list_offsets, :fetch],
          way <- [:request, :response] do
        calls = :counters.new(1, [])

        Proxy.hook(context.proxy, way, api, fn frame ->
          :counters.add(calls, 1, 1)
          cut? = :counters.get(calls, 1) in if(api == :fetch, do: [1, 4, 7], else: [1])
          if cut?, do: {:cut, div(byte_size(frame.bytes), 2)}, else: :pass
        end)
      end

      params = %{"max.partition.fetch.bytes" => 1, "retry.backoff.max.ms" => 100}

      context.proxied
      |> start_poller!([context.backlog], params: params)
      |> consume_all()
      |> assert_whole()
    end

    test "connections that go silent time out and are replaced", %{cluster: cluster} = context do
      topic = create_topic!(cluster)
      params = %{"request.timeout.ms" => 500, "fetch.max.wait.ms" => 50}
      poller = start_poller!(context.proxied, [topic], params: params)
      consume_all(poller)

      eventually(fn -> Proxy.count(context.proxy, :fetch) > 3 end)
      Proxy.blackhole(context.proxy)
      Proxy.heal(context.proxy)
      Java.produce(cluster, topic, ["after"])
      assert values(consume(poller, 1)) == ["after"]
    end

    test "once one connection has timed out, the idle ones are not tried", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 100)
      {proxy, servers} = proxied(cluster)
      heard = :counters.new(1, [])

      Proxy.hook(proxy, :request, :fetch, fn _ ->
        with :ok <- :counters.add(heard, 1, 1), do: :pass
      end)

      poller = start_poller!(servers, [topic], params: %{"request.timeout.ms" => 1500})
      consume_all(poller)

      # A backlog has sockets of its own, which are idle by now.
      Proxy.hold(proxy, :request, :fetch)
      assert_receive {:held, _parked}
      Proxy.blackhole(proxy)
      Proxy.heal(proxy)
      Java.seed(cluster, topic, 1)
      consume(poller, 1)

      :ok = KafkaClient.Consumer.Poller.seek(poller, {topic, 0}, 0)
      consume(poller, 101)
      eventually(fn -> assert Proxy.count(proxy, :fetch) == :counters.get(heard, 1) end, 5000)
    end

    test "a parked fetch may outlast request.timeout.ms", %{cluster: cluster} = context do
      topic = create_topic!(cluster)
      params = %{"request.timeout.ms" => 1500, "fetch.max.wait.ms" => 2000}
      context.proxied |> start_poller!([topic], params: params) |> consume_all()
      Proxy.observe(context.proxy, :request, :fetch)

      assert_receive {:frame, %{connection: first}}
      assert_receive {:frame, %{connection: second}}
      assert first == second
    end

    test "responses that are not Kafka's are dropped with their connection", context do
      for {api, damage} <- [
            fetch: fn <<id::32, rest::binary>> -> <<id + 1::32, rest::binary>> end,
            list_offsets: &binary_part(&1, 0, 10),
            metadata: &(binary_part(&1, 0, 9) <> :binary.copy(<<255>>, 4) <> <<7, 0, 0>>)
          ] do
        Proxy.hook(context.proxy, :response, api, &%{&1 | bytes: damage.(&1.bytes)}, times: 1)
      end

      context.proxied |> start_poller!([context.backlog]) |> consume_all() |> assert_whole()
    end

    test "it returns to its servers when every known broker is gone", context do
      %{cluster: cluster, proxy: old} = context
      topic = create_topic!(cluster)
      {new, moved} = proxied(cluster)
      Proxy.refuse(new)

      [returning, staying] =
        for strategy <- ["rebootstrap", "none"] do
          params = %{"metadata.recovery.strategy" => strategy}

          (context.proxied ++ moved)
          |> start_poller!([topic], params: params)
          |> tap(&consume_all/1)
        end

      Proxy.refuse(old)
      Proxy.cut(old)
      Proxy.heal(new)
      Java.produce(cluster, topic, ["moved"])
      assert values(consume(returning, 1)) == ["moved"]
      refute_records(staying, 500)
    end
  end

  test "it speaks every Fetch version from 4 to the broker's highest", context do
    %{proxy: proxy, backlog: topic} = context
    Proxy.observe(proxy, :request, :fetch)

    read = fn ->
      poller =
        start_poller!(context.proxied, [topic], params: %{"client.id" => id = unique("id")})

      assert_whole(consume_all(poller))
      Poller.stop(poller)
      assert_receive {:frame, %{client_id: ^id, version: version}}
      version
    end

    highest = read.()
    assert highest >= 12

    for version <- 4..(highest - 1) do
      # Metadata and ListOffsets age along with it, down to those of Kafka 1.0.
      caps = %{1 => version, 2 => max(div(version, 2), 2), 3 => version}
      hook = Proxy.hook(proxy, :response, :api_versions, &cap_versions(&1, caps))
      assert read.() == version
      Proxy.unhook(proxy, hook)
    end
  end

  describe "fetch sessions" do
    setup %{cluster: cluster, proxy: proxy, proxied: servers} do
      topic = create_topic!(cluster, partitions: 10)
      poller = start_poller!(servers, [topic], params: %{"fetch.max.wait.ms" => 20})
      consume_all(poller)
      Proxy.observe(proxy, :request, :fetch)
      [topic: topic, poller: poller]
    end

    test "idle partitions are not listed again, and still get their records", context do
      idle = await_idle_fetch()
      next = await_idle_fetch()
      assert next.session == idle.session and next.epoch > idle.epoch

      Java.seed(context.cluster, context.topic, 10)
      assert length(consume(context.poller, 10)) == 10
    end

    test "a session that the broker lost or a cut broke is started over", context do
      %{proxy: proxy, cluster: cluster} = context
      watch_logs()

      for break <- [&Frame.fail(&1, _not_found = 70), &Frame.fail(&1, _wrong_epoch = 71), &cut/1] do
        %{session: old} = await_idle_fetch()
        in_old? = &match?(%{session: ^old, epoch: epoch} when epoch > 0, session(&1.request))

        hook =
          Proxy.hook(proxy, :response, :fetch, &if(in_old?.(&1), do: break.(&1), else: :pass))

        eventually(fn -> Enum.any?(1..5, fn _ -> await_idle_fetch().session != old end) end)
        Proxy.unhook(proxy, hook)

        Java.seed(cluster, context.topic, 10)
        assert length(consume(context.poller, 10)) == 10
      end

      poller = context.poller
      refute_records(poller)
      refute_received {:log, ^poller, _, _}
    end

    test "a paused partition's records are not sent again and again", context do
      %{proxy: proxy, poller: poller, topic: topic} = context
      test = self()

      Proxy.hook(proxy, :response, :fetch, fn frame ->
        if String.contains?(frame.bytes, "held back"), do: send(test, :fetched)
        :pass
      end)

      Poller.pause(poller, [{topic, 3}])
      Java.produce(context.cluster, topic, ["held back"], partition: 3)
      assert_receive :fetched
      refute_receive :fetched, 300
      Poller.resume(poller, [{topic, 3}])
      assert values(consume(poller, 1)) == ["held back"]
    end
  end

  defp assert_whole(records) do
    for partition <- 0..1, do: assert(offsets(records, partition) == Enum.to_list(0..1999))
  end

  # An answer that refuses our version of the request has another layout, and is left alone.
  defp cap_versions(%{bytes: <<id::32, 0::16, count, body::binary>>} = frame, caps) do
    {entries, rest} = :erlang.split_binary(body, (count - 1) * 7)

    entries =
      for <<key::16, lowest::16, highest::16, 0 <- entries>>,
        into: <<>>,
        do: <<key::16, lowest::16, min(highest, Map.get(caps, key, highest))::16, 0>>

    %{frame | bytes: <<id::32, 0::16, count, entries::binary, rest::binary>>}
  end

  defp cap_versions(_refusal, _caps), do: :pass

  defp cut(_frame), do: :cut

  # The next incremental Fetch that lists no partition.
  defp await_idle_fetch do
    assert_receive {:frame, request}
    fetch = session(request)
    if fetch.epoch > 0 and fetch.topics == 0, do: fetch, else: await_idle_fetch()
  end

  defp session(%{bytes: bytes, version: version, client_id: client_id}) do
    skipped = 11 + byte_size(client_id) + if(version < 15, do: 17, else: 13)
    {_, <<id::32, epoch::signed-32, topics, _::binary>>} = :erlang.split_binary(bytes, skipped)
    %{session: id, epoch: epoch, topics: topics - 1}
  end
end
