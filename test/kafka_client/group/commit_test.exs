defmodule KafkaClient.Group.CommitTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.{Poller, Stream}

  @never 3_600_000
  @latest %{"auto.offset.reset" => "latest"}

  setup %{cluster: cluster}, do: [topic: create_topic!(cluster)]

  for {protocol, tags} <- Keyword.delete(protocols(), :cooperative) do
    describe "#{protocol}:" do
      @describetag [protocol: protocol] ++ tags

      for policy <- ["earliest", "latest"] do
        test "a restart resumes at the commit under #{policy}", %{topic: topic} = context do
          options = [params: %{"auto.offset.reset" => unquote(policy)}, commit_interval: @never]
          first = start_poller!(context, options)
          eventually(fn -> assert committed(context) == %{{topic, 0} => 0} end)
          Java.seed(context.cluster, topic, 100)
          receive_records(first, 100, &Poller.ack/1)
          Poller.stop(first)
          assert Java.Admin.describe_group(context.cluster, context.group).members == []

          Java.seed(context.cluster, topic, 100)
          assert offsets(start_poller!(context, options), 100) == Enum.to_list(100..199)
        end
      end

      test "a failed offset lookup never counts as no offset", %{topic: topic} = context do
        Java.seed(context.cluster, topic, 1000)
        Java.Admin.set_offsets(context.cluster, context.group, %{{topic, 0} => 500})
        proxy = start_proxy!(context.cluster)

        # The coordinator is loading, is not available, has moved, and fails for no stated reason.
        {:ok, codes} = Agent.start_link(fn -> [14, 15, 16, -1] end)
        fail = &Frame.fail(&1, Agent.get_and_update(codes, fn [code | rest] -> {code, rest} end))
        Proxy.hook(proxy, :response, :offset_fetch, fail, times: 4)
        first = start_poller!(context, servers: Proxy.servers(proxy))
        assert offsets(first, 1) == [500]
        assert Proxy.count(proxy, :offset_fetch) == 5
        Poller.stop(first)

        Proxy.cut_mid_frame(proxy, :response, :offset_fetch, times: 2)
        assert offsets(start_poller!(context, servers: Proxy.servers(proxy)), 1) == [500]
      end

      test "a commit stops at the first unacked record", %{topic: topic} = context do
        Java.seed(context.cluster, topic, 10)
        poller = start_poller!(context, commit_interval: @never)
        {held, rest} = poller |> receive_records(10) |> List.pop_at(4)
        Poller.ack(Enum.reverse(rest))
        assert Poller.commit(poller) == :ok
        assert committed(context) == %{{topic, 0} => 4}

        Poller.ack(held)
        assert Poller.commit(poller) == :ok
        assert committed(context) == %{{topic, 0} => 10}
        assert %{{^topic, 0} => %{committed: 10}} = Poller.stats(poller)
      end

      test "a recreated topic gets none of the old one's commits", %{topic: topic} = context do
        %{cluster: cluster} = context
        other = create_topic!(cluster)
        Java.seed(cluster, topic, 1000)
        options = [subscriptions: [topic, other], commit_interval: @never]
        proxy = start_proxy!(cluster)
        poller = start_poller!(context, [servers: Proxy.servers(proxy)] ++ options)
        {acked, held} = poller |> receive_records(1000) |> Enum.split(900)
        Poller.ack(acked)
        :ok = Poller.commit(poller)

        # A paused partition is not fetched, so only the commit can meet the new topic.
        :ok = Poller.pause(poller, [{topic, 0}])
        Java.Admin.delete_topic(cluster, topic)
        Java.Admin.create_topic(cluster, topic)
        Java.seed(cluster, topic, 1500, first: 5000)
        Poller.ack(held)
        assert Poller.commit(poller) == :ok
        assert Map.get(committed(context), {topic, 0}, 0) == 0

        Java.produce(cluster, other, ["still flowing"])
        assert_receive {^poller, {:record, %{topic: ^other}}}
        Poller.stop(poller)
        restarted = start_poller!(context, options)
        assert_receive {^restarted, {:record, %{topic: ^topic} = record}}
        assert {record.offset, record.value} == {0, "5000"}
      end
    end
  end

  test "a start found by latest is committed, so a kill skips nothing", context do
    Java.seed(context.cluster, context.topic, 50)
    first = start_poller!(context, params: static(@latest), commit_interval: @never)
    eventually(fn -> assert committed(context) == %{{context.topic, 0} => 50} end)
    Process.exit(first, :kill)

    Java.seed(context.cluster, context.topic, 5)
    assert offsets(start_poller!(context, params: static(@latest)), 5) == Enum.to_list(50..54)
  end

  test "the interval's commit passes markers and aborted records", %{topic: topic} = context do
    producer = Java.producer(context.cluster, transactional_id: unique("transaction"))

    for finish <- [&Java.commit/1, &Java.abort/1] do
      Java.begin(producer)
      Java.send_records(producer, topic, ["a", "b"])
      finish.(producer)
    end

    context |> start_poller!(commit_interval: 50) |> receive_records(2, &Poller.ack/1)
    eventually(fn -> assert committed(context) == %{{topic, 0} => 6} end)
  end

  test "a commit is retried until it gets through, and an idle member sends none", context do
    proxy = start_proxy!(context.cluster)
    Java.seed(context.cluster, context.topic, 10)
    poller = start_poller!(context, servers: Proxy.servers(proxy), commit_interval: @never)
    records = receive_records(poller, 10)
    :ok = Poller.commit(poller)

    Proxy.hook(proxy, :request, :offset_commit, fn _frame -> :cut end, times: 3)
    Poller.ack(records)
    assert Poller.commit(poller) == :ok
    assert committed(context) == %{{context.topic, 0} => 10}

    sent = Proxy.count(proxy, :offset_commit)
    assert Poller.commit(poller) == :ok
    assert Proxy.count(proxy, :offset_commit) == sent
  end

  test "a commit that cannot succeed returns why", context do
    proxy = start_proxy!(context.cluster)
    Java.seed(context.cluster, context.topic, 2)
    params = %{"default.api.timeout.ms" => 1500}
    options = [servers: Proxy.servers(proxy), commit_interval: @never, params: params]
    poller = start_poller!(context, options)
    [first, second] = receive_records(poller, 2)

    hook = Proxy.fail(proxy, :offset_commit, _not_authorized = 30)
    Poller.ack(first)
    assert {:error, %{reason: :group_authorization_failed} = error} = Poller.commit(poller)
    assert error.message =~ "Read ACL"

    Proxy.unhook(proxy, hook)
    Proxy.fail(proxy, :offset_commit, _loading = 14)
    Poller.ack(second)
    assert {:error, %{reason: :timeout}} = Poller.commit(poller)
  end

  test "a member that fails in fetching still commits and leaves", %{topic: topic} = context do
    Java.seed(context.cluster, topic, 10)
    Java.Admin.set_offsets(context.cluster, context.group, %{{topic, 0} => 0})
    params = %{"auto.offset.reset" => "none"}

    poller =
      start_poller!(context, protocol: :cooperative, params: params, commit_interval: @never)

    monitor = Process.monitor(poller)
    receive_records(poller, 10, &Poller.ack/1)

    Poller.subscribe(poller, [topic, create_topic!(context.cluster)])
    assert_receive {:DOWN, ^monitor, _, _, %{reason: :no_offset}}
    assert committed(context)[{topic, 0}] == 10
    assert Java.Admin.describe_group(context.cluster, context.group).members == []
  end

  test "the commit follows a seek backwards", %{topic: topic} = context do
    Java.seed(context.cluster, topic, 10)
    poller = start_poller!(context)
    receive_records(poller, 10, &Poller.ack/1)
    :ok = Poller.commit(poller)
    :ok = Poller.seek(poller, {topic, 0}, 3)
    assert offsets(poller, 1) == [3]
    :ok = Poller.commit(poller)
    assert committed(context) == %{{topic, 0} => 3}
  end

  test "a stream that halts commits what was acked", %{topic: topic} = context do
    Java.seed(context.cluster, topic, 20)
    records = for {:record, record} <- Enum.take(acking_stream(context), 1 + 7), do: record.offset
    assert records == Enum.to_list(0..6)
    assert committed(context) == %{{topic, 0} => 7}
  end

  defp acking_stream(context) do
    context
    |> options()
    |> Stream.new()
    |> Elixir.Stream.each(&with({:record, record} <- &1, do: Poller.ack(record)))
  end

  defp static(params), do: Map.put(params, "group.instance.id", "only")

  defp offsets(poller, count), do: poller |> receive_records(count) |> Enum.map(& &1.offset)
end
