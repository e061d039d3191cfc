defmodule KafkaClient.Group.InteropTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.Poller

  @partitions 6
  @strategy "partition.assignment.strategy"
  @java "org.apache.kafka.clients.consumer."

  setup %{cluster: cluster}, do: [topic: create_topic!(cluster, partitions: @partitions)]

  peers = [
    {Java, "range", @java <> "RangeAssignor"},
    {Java, "roundrobin", @java <> "RoundRobinAssignor"},
    {Java, "sticky", @java <> "StickyAssignor"},
    {Java, "cooperative-sticky", @java <> "CooperativeStickyAssignor"},
    {Kcat, "range", "range"},
    {Kcat, "roundrobin", "roundrobin"},
    {Kcat, "cooperative-sticky", "cooperative-sticky"}
  ]

  for {client, name, setting} <- peers, leader <- [:we, :they] do
    @tag client: client, name: name, setting: setting, leader: leader
    test "#{name} is shared with #{List.last(Module.split(client))} when #{leader} lead",
         context do
      params = Map.put(params(:eager), @strategy, context.setting)
      share(context, params, context.leader)
    end
  end

  for first <- [:we, :they] do
    @tag client: Java, name: "uniform", min_kafka: "4.0", protocol: :kip848
    test "a KIP-848 group is shared with Java when #{first} come first", context do
      share(context, params(:kip848), unquote(first))
    end
  end

  @tag min_kafka: "4.0"
  test "a classic group moves to KIP-848 one member at a time", context do
    old = start_poller!(context, protocol: :cooperative)
    await_shares([old], @partitions)
    new = start_poller!(context, protocol: :kip848)
    await_shares([old, new], @partitions)
    Poller.stop(old)
    await_shares([new], @partitions)
  end

  test "brod's assignor name is offered", context do
    members = for _ <- 1..2, do: start_poller!(context, params: %{@strategy => "roundrobin_v2"})
    shares = for share <- await_shares(members, @partitions), do: Enum.map(share, &elem(&1, 1))
    assert Enum.sort(shares) == [[0, 2, 4], [1, 3, 5]]
    assert Java.Admin.describe_group(context.cluster, context.group).assignor == "roundrobin_v2"
  end

  test "a leader assigns topics that only other members subscribe to", context do
    other = create_topic!(context.cluster, partitions: 2)
    poller = start_poller!(context)
    await_shares([poller], @partitions)
    java = Java.member(context.cluster, context.group, [other], properties: params(:eager))
    eventually(fn -> assert Java.assignment(java) == [{other, 0}, {other, 1}] end)
  end

  # The first member of a classic group stays its leader. Records are written with the first member
  # alone, with both, and with the second alone, and each side must resume from the other's commits.
  defp share(%{client: client, cluster: cluster, topic: topic} = context, params, first) do
    ours = {fn -> start_poller!(context, params: params) end, &owned/1, &Poller.stop/1}

    theirs =
      {fn -> client.member(cluster, context.group, [topic], properties: params) end,
       &client.assignment/1, &client.close/1}

    [{start_a, owned_a, stop_a}, {start_b, owned_b, stop_b}] =
      if first == :we, do: [ours, theirs], else: [theirs, ours]

    a = start_a.()
    exchange(context, 0)
    b = start_b.()

    shares =
      eventually(fn ->
        assert [[_, _, _], [_, _, _]] = shares = [owned_a.(a), owned_b.(b)]
        assert length(Enum.uniq(Enum.concat(shares))) == @partitions
        shares
      end)

    assert Java.Admin.describe_group(cluster, context.group).assignor == context.name
    exchange(context, 1)

    if context.name =~ "sticky" do
      # A third member shows whether the leader could read both sides' claims.
      c = start_poller!(context, params: params)

      eventually(fn ->
        assert [[_, _] = left_a, [_, _] = left_b, [_, _]] = [owned_a.(a), owned_b.(b), owned(c)]
        assert Enum.zip_with([left_a, left_b], shares, &--/2) == [[], []]
      end)

      Poller.stop(c)
    end

    stop_a.(a)
    eventually(fn -> assert length(owned_b.(b)) == @partitions end)
    exchange(context, 2)
    stop_b.(b)
    assert Enum.sum(Map.values(committed(context))) == 90
    refute_received {_member, {:error, _text}}
  end

  defp exchange(%{cluster: cluster, topic: topic}, round) do
    Java.seed(cluster, topic, 30, first: round * 30)
    assert Enum.sort(collect(30)) == Enum.to_list((round * 30)..(round * 30 + 29))
  end

  defp collect(missing) when missing <= 0, do: []

  defp collect(missing) do
    assert_receive {_member, {kind, records}} when kind in [:record, :records]
    if kind == :record, do: Poller.ack(records)
    values = for record <- List.wrap(records), do: String.to_integer(record.value)
    values ++ collect(missing - length(values))
  end
end
