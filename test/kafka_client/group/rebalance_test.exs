defmodule KafkaClient.Group.RebalanceTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Group

  alias KafkaClient.Consumer
  alias KafkaClient.Consumer.Poller

  @never 3_600_000

  setup %{cluster: cluster} = context do
    [topic: create_topic!(cluster, partitions: context[:partitions] || 2), history: History.new()]
  end

  for {protocol, tags} <- protocols() do
    describe "#{protocol}:" do
      @describetag [protocol: protocol] ++ tags

      test "a revoke waits for acks, past the session timeout, and commits them", context do
        Java.seed(context.cluster, context.topic, 10)
        params = short_session(context)
        first = start_poller!(context, drain: 60_000, commit_interval: @never, params: params)
        records = receive_records(first, 10)
        second = start_poller!(context, params: params)
        assert_receive {^first, {:revoking, [_ | _] = leaving}}
        refute_receive {^first, {:unassigned, _}}, 2500

        Poller.ack(records)
        assert_receive {^first, {:unassigned, ^leaving}}
        assert Map.take(committed(context), leaving) == Map.new(leaving, &{&1, 5})
        await_shares([first, second], 2)
        Java.seed(context.cluster, context.topic, 2)
        assert [%{offset: 5}] = receive_records(second, 1)
      end

      @tag partitions: 20
      test "members with slow handlers settle at once and repeat nothing", context do
        Java.seed(context.cluster, context.topic, 1000)
        {test, pause} = {self(), :atomics.new(1, [])}
        :atomics.put(pause, 1, 2000)

        start = fn name, options ->
          slow = fn _records ->
            send(test, {:handling, name})
            Process.sleep(:atomics.get(pause, 1))
          end

          start_consumer!(
            context,
            [max_batch_size: 1, each: slow, commit_interval: 200] ++ options
          )
        end

        proxy = start_proxy!(context.cluster)
        first = start.(:first, servers: Proxy.servers(proxy))
        assert_receive {:handling, :first}
        second = start.(:second, [])
        assert [10, 10] == Enum.map(await_shares([first, second], 20), &length/1)
        # The first member gave up what it had fetched, instead of working through it.
        assert_receive {:handling, :second}
        :atomics.put(pause, 1, 0)

        assert judge(context, [context.topic]).redeliveries == 0
        assert revoked(context) == [if(context.protocol == :eager, do: 20, else: 10)]
        # One round to start with, and one more for the newcomer, or two if cooperative.
        rounds = %{eager: 2, cooperative: 3, kip848: 0}
        assert Proxy.count(proxy, :sync_group) == rounds[context.protocol]
      end

      test "a static member gets its partitions back, and the others keep theirs", context do
        start = &start_poller!(context, params: %{"group.instance.id" => &1})
        leader = start.("a")
        await_shares([leader], 2)
        other = start.("b")
        [share, _] = await_shares([leader, other], 2)
        assert_receive {^other, {:assigned, [_]}}

        Poller.stop(leader)
        returned = start.("a")
        assert_receive {^returned, {:assigned, ^share}}
        refute_receive {^other, {:unassigned, _}}, 500
      end
    end
  end

  for {protocol, tags} <- Keyword.delete(protocols(), :eager) do
    @tag [protocol: protocol, partitions: 12] ++ tags
    test "#{protocol}: a commit that a rebalance outdates is retried, and costs no kept partition",
         context do
      traffic = start_traffic(context, %{context.topic => 12})
      {name, proxy} = {:"#{context.group}", start_proxy!(context.cluster)}
      commit = fn _records -> :ok = Poller.commit(name) end
      options = [name: name, each: commit, max_batch_size: 1, commit_interval: 100]
      first = start_consumer!(context, [servers: Proxy.servers(proxy)] ++ options)
      await_shares([first], 12)
      second = join_past_a_commit(context, proxy)
      await_shares([first, second], 12)
      third = join_past_a_commit(context, proxy)
      members = [first, second, third]
      eventually(fn -> assert Enum.map(await_shares(members, 12), &length/1) == [4, 4, 4] end)

      stop_traffic(traffic)
      assert judge(context, [context.topic]).redeliveries == 0
      assert Enum.sum(revoked(context)) == 6 + 4
    end

    @tag [protocol: protocol] ++ tags
    test "#{protocol}: a kept partition flows while another drains", %{topic: topic} = context do
      Java.seed(context.cluster, topic, 2)
      first = start_poller!(context, drain: 60_000)
      receive_records(first, 2)
      start_poller!(context)
      assert_receive {^first, {:revoking, [{^topic, leaving}] = partitions}}

      Java.seed(context.cluster, topic, 2)
      assert [%{partition: kept, offset: 1}] = receive_records(first, 1)
      assert kept != leaving
      refute_received {^first, {:unassigned, _}}
      Poller.release(first, partitions)
      assert_receive {^first, {:unassigned, ^partitions}}
    end
  end

  test "a drain ends in time for the rebalance, and the next owner repeats the rest", context do
    Java.seed(context.cluster, context.topic, 10)
    params = %{"max.poll.interval.ms" => 3000}
    first = start_poller!(context, drain: @never, params: params)
    first |> receive_records(10) |> Enum.filter(&(&1.offset < 3)) |> Poller.ack()
    [%{id: id}] = Java.Admin.describe_group(context.cluster, context.group).members

    second = start_poller!(context, params: params)
    assert [%{offset: 3}, %{offset: 4}] = receive_records(second, 2)
    members = Java.Admin.describe_group(context.cluster, context.group).members
    assert id in Enum.map(members, & &1.id)
  end

  @tag partitions: 1
  test "a member that gets nothing is told so", context do
    first = start_poller!(context, protocol: :cooperative)
    assert_receive {^first, {:assigned, [_]}}
    second = start_poller!(context, protocol: :cooperative)
    assert_receive {^second, {:assigned, []}}
    assert_receive {^first, {:assigned, []}}
  end

  test "a member that stops in the middle of a join commits and leaves", context do
    Java.seed(context.cluster, context.topic, 10)
    proxy = start_proxy!(context.cluster)
    options = [protocol: :cooperative, commit_interval: @never]
    slow = start_poller!(context, [servers: Proxy.servers(proxy)] ++ options)
    await_shares([slow], 2)
    leaver = start_poller!(context, options)
    [_, [partition]] = await_shares([slow, leaver], 2)
    records = receive_records(leaver, 5)

    Proxy.hold(proxy, :request, :join_group)
    :ok = Poller.subscribe(leaver, [context.topic, create_topic!(context.cluster)])
    assert_receive {:held, frame}
    Poller.ack(records)
    Poller.stop(leaver)
    assert committed(context)[partition] == 5
    Proxy.release(frame)
    await_shares([slow], 2)
  end

  @tag :telemetry
  test "rebalances and commits are telemetry events", %{topic: topic, group: group} = context do
    events = for name <- [:rebalance, :commit], do: [:kafka_client, :consumer, name]
    apply(:telemetry, :attach_many, [group, events, &__MODULE__.forward/4, self()])
    on_exit(fn -> apply(:telemetry, :detach, [group]) end)
    all = [{topic, 0}, {topic, 1}]

    consumer = start_consumer!(context)
    assert_receive {:rebalance, %{duration: took}, %{group_id: ^group} = metadata}
    assert took > 0
    assert %{assigned: ^all, revoked: [], generation: 1} = metadata
    assert_receive {:commit, %{duration: _}, %{group_id: ^group, partitions: [{^topic, _} | _]}}

    start_consumer!(context)
    assert_receive {:rebalance, _, %{group_id: ^group, revoked: ^all, assigned: [_]}}
    Consumer.stop(consumer)
  end

  def forward(event, measurements, metadata, test),
    do: send(test, {List.last(event), measurements, metadata})

  # Starts a member while a commit is on its way, and sees the broker refuse that commit.
  defp join_past_a_commit(context, proxy) do
    Proxy.hold(proxy, :request, :offset_commit)
    assert_receive {:held, %{connection: connection, correlation_id: id} = commit}
    Proxy.observe(proxy, :response, :sync_group, times: 1)
    answers = Proxy.observe(proxy, :response, :offset_commit)
    member = start_consumer!(context, commit_interval: 1)

    {commit, refusal} = outdate(context, commit)
    Proxy.release(commit, commit)
    assert_receive {:frame, %{connection: ^connection, correlation_id: ^id, bytes: answer}}
    assert String.ends_with?(answer, <<refusal::16, 0, 0, 0>>)
    Proxy.unhook(proxy, answers)
    member
  end

  defp outdate(%{protocol: :cooperative}, commit) do
    assert_receive {:frame, %{api: :sync_group}}
    {commit, _illegal_generation = 22}
  end

  # A member's epoch moves on only after the commit that ends its revoke, so this one is set back.
  defp outdate(%{protocol: :kip848, group: group}, commit) do
    [head, <<_epoch::32, rest::binary>>] = :binary.split(commit.bytes, group)
    {%{commit | bytes: head <> group <> <<0::32>> <> rest}, _stale_member_epoch = 113}
  end

  defp revoked(context),
    do: for({_, {:unassigned, _, tps}} <- History.events(context.history), do: length(tps))
end
