defmodule KafkaClient.Group.FaultTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Error

  @never 3_600_000

  setup %{cluster: cluster} do
    proxy = start_proxy!(cluster)
    topic = create_topic!(cluster, partitions: 4)
    [topic: topic, proxy: proxy, servers: Proxy.servers(proxy), history: History.new()]
  end

  for {protocol, tags} <- protocols() do
    describe "#{protocol}:" do
      @describetag [protocol: protocol] ++ tags

      test "connections cut at any step of a rebalance repeat nothing", context do
        %{proxy: proxy, topic: topic} = context
        traffic = start_traffic(context, %{topic => 4})
        first = start_consumer!(context, commit_interval: @never)
        await_shares([first], 4)
        Proxy.cut(proxy)

        # A first join is left out: its lost answer holds a member id that blocks the group.
        for api <- ~w(sync_group heartbeat consumer_group_heartbeat offset_commit offset_fetch)a,
            direction <- [:request, :response],
            do: Proxy.cut_mid_frame(proxy, direction, api, times: 2)

        second = start_consumer!(context, commit_interval: 100)
        await_shares([first, second], 4)
        Proxy.cut(proxy)
        stop_traffic(traffic)
        KafkaClient.Consumer.stop(first)
        assert judge(context, [topic]).redeliveries == 0
      end

      test "a cut in the middle of a drain delays nothing but the commit", context do
        Java.seed(context.cluster, context.topic, 4)
        first = start_poller!(context, drain: 60_000, commit_interval: @never)
        records = receive_records(first, 4)
        second = start_poller!(context)
        assert_receive {^first, {:revoking, leaving}}
        Proxy.cut(context.proxy)
        Poller.ack(records)
        assert_receive {^first, {:unassigned, ^leaving}}

        await_shares([first, second], 4)
        Java.seed(context.cluster, context.topic, 4)
        assert [%{offset: 1}, %{offset: 1}] = receive_records(second, 2)
      end

      test "an expelled member commits nothing and joins again", %{topic: topic} = context do
        Java.seed(context.cluster, topic, 4)
        params = short_session(context)
        cut_off = start_poller!(context, params: params, drain: 60_000, commit_interval: @never)
        records = receive_records(cut_off, 4)
        :ok = Poller.commit(cut_off)

        Proxy.refuse(context.proxy)
        Proxy.cut(context.proxy)
        Poller.ack(records)
        other = start_poller!(context, servers: Cluster.servers(context.cluster), params: params)
        assert Enum.all?(receive_records(other, 4), &(&1.offset == 0))

        Proxy.heal(context.proxy)
        assert_receive {^cut_off, {:unassigned, [_, _, _, _]}}
        refute_received {^cut_off, {:revoking, _}}
        await_shares([cut_off, other], 4)
        assert Map.values(committed(context)) == [0, 0, 0, 0]
      end

      test "a static member that was killed gets back in", context do
        params = Map.put(short_session(context), "group.instance.id", "only")
        killed = start_poller!(context, params: params)
        [share] = await_shares([killed], 4)
        Process.exit(killed, :kill)
        assert await_shares([start_poller!(context, params: params)], 4) == [share]
      end
    end
  end

  test "a silent connection to the coordinator is replaced within the session", context do
    poller = start_poller!(context, params: %{"session.timeout.ms" => 4000})
    await_shares([poller], 4)
    Proxy.hook(context.proxy, :request, :heartbeat, fn _frame -> :drop end, times: 1)
    refute_receive {^poller, {:unassigned, _}}, 4500
  end

  test "a stop ends in time when the coordinator does not answer", context do
    Java.seed(context.cluster, context.topic, 4)
    poller = start_poller!(context, commit_interval: @never)
    records = receive_records(poller, 4)
    Proxy.blackhole(context.proxy)
    Poller.ack(records)
    log = ExUnit.CaptureLog.capture_log(fn -> assert Poller.stop(poller, 10_000) == :ok end)
    assert log =~ "group #{context.group}: a commit did not succeed in time"
  end

  describe "the poller exits, saying what to change," do
    test "when its session timeout is out of bounds", context do
      assert_exit(
        context,
        %{"session.timeout.ms" => 200},
        :invalid_session_timeout,
        "group.min.session.timeout.ms"
      )
    end

    test "when it shares no assignor with the group", context do
      await_shares([start_poller!(context, protocol: :cooperative)], 4)
      params = %{"partition.assignment.strategy" => "range"}
      assert_exit(context, params, :inconsistent_group_protocol, "partition.assignment.strategy")
    end

    test "when another member takes its instance id", context do
      start = fn -> start_poller!(context, params: %{"group.instance.id" => "twin"}) end
      first = start.()
      await_shares([first], 4)
      monitor = Process.monitor(first)
      start.()
      assert_receive {:DOWN, ^monitor, _, _, %Error{reason: :fenced_instance_id} = error}
      assert error.message =~ "group.instance.id"
    end

    @tag min_kafka: "4.0", protocol: :kip848
    test "when the broker lacks its assignor", context do
      params = %{"group.remote.assignor" => "fancy"}
      assert_exit(context, params, :unsupported_assignor, "group.remote.assignor")
    end
  end

  defp assert_exit(context, params, reason, advice) do
    Process.flag(:trap_exit, true)
    {:ok, poller} = Poller.start_link(options(context, processor: self(), params: params))
    assert_receive {:EXIT, ^poller, exit_reason}
    assert %Error{reason: ^reason, message: message} = exit_reason
    assert message =~ advice
  end
end
