defmodule KafkaClient.AdminTest do
  use KafkaClient.Test.Case, async: true

  alias KafkaClient.Admin

  @unknown {:error, "This server does not host this topic-partition."}
  @not_empty {:error, "The group is not empty."}

  setup ctx, do: [admin: start_supervised!({Admin, servers: ctx.servers})]

  describe "topics" do
    test "are created, listed, described, grown and deleted", %{admin: admin} = ctx do
      [plain, counted] = topics = [ctx.topic, unique("topic")]
      assert Admin.create_topics(admin, [{plain, 1}, {counted, 3}]) == :ok
      assert topics -- Admin.list_topics(admin) == []
      assert Admin.describe_topics(admin, topics) == {:ok, %{plain => [0], counted => [0, 1, 2]}}

      assert Admin.create_partitions(admin, %{plain => 2}) == :ok
      assert length(Java.Admin.describe_topic(ctx.cluster, plain)) == 2

      assert Admin.delete_topics(admin, topics) == :ok
      assert topics -- Admin.list_topics(admin) == topics
    end

    test "take the broker's defaults for what is not given", %{admin: admin} = ctx do
      configured = unique("topic")
      configs = %{"cleanup.policy" => [:compact, :delete], "retention.ms" => 1234}
      assert Admin.create_topics(admin, [ctx.topic, {configured, configs: configs}]) == :ok
      assert {:ok, settings} = Admin.describe_topics_config(admin, [ctx.topic, configured])

      assert %{name: "cleanup.policy", value: "delete", is_default: true} in settings[ctx.topic]
      assert %{name: "retention.ms", value: "1234", is_default: false} in settings[configured]

      assert %{name: "cleanup.policy", value: "compact,delete", is_default: false} in settings[
               configured
             ]
    end

    test "that are unknown give Kafka's wording, at once", %{admin: admin, topic: topic} = ctx do
      assert Admin.describe_topics(admin, [topic]) == @unknown
      assert Admin.describe_topics_config(admin, [topic]) == @unknown
      assert Admin.delete_topics(admin, [topic]) == @unknown
      assert Admin.create_partitions(admin, %{topic => 2}) == @unknown
      assert Admin.list_end_offsets(admin, [{topic, 0}]) == @unknown
      assert Admin.list_earliest_offsets(admin, [{create_topic!(ctx.cluster), 1}]) == @unknown
      assert Admin.alter_consumer_group_offsets(admin, ctx.group, %{{topic, 0} => 0}) == @unknown
    end

    test "that cannot be made give an error that names the cause", %{admin: admin} = ctx do
      existing = create_topic!(ctx.cluster, partitions: 2)
      create = &Admin.create_topics(admin, [&1])

      assert create.({existing, 1}) == {:error, "Topic with this name already exists."}
      assert {:error, message} = create.({ctx.topic, partitions: 1, configs: %{"no.such" => 1}})
      assert message =~ ~r/^Configuration is invalid\. .*no\.such/
      assert {:error, "Replication factor is" <> _} = create.({ctx.topic, replication_factor: 9})
      assert {:error, message} = Admin.create_partitions(admin, [{existing, 1}])
      assert message =~ "currently has 2 partition"
    end

    @tag cluster: [brokers: 3]
    test "can be used on every broker as soon as they are created", %{admin: admin} = ctx do
      others =
        for server <- ctx.servers, do: start_supervised!({Admin, servers: [server]}, id: server)

      for _round <- 1..5 do
        topic = unique("topic")
        partitions = for n <- 0..5, do: {topic, n}
        assert Admin.create_topics(admin, [{topic, partitions: 6, replication_factor: 2}]) == :ok

        for other <- others,
            do:
              assert(
                Admin.list_end_offsets(other, partitions) == {:ok, Map.new(partitions, &{&1, 0})}
              )

        assert [%{replicas: [_, _]} | _] = Java.Admin.describe_topic(ctx.cluster, topic)
      end

      # The groups spread over the coordinators.
      [topic | _] = Admin.list_topics(admin)
      groups = for n <- 10..29, do: "group-#{n}"

      for group <- groups,
          do: :ok = Admin.alter_consumer_group_offsets(admin, group, %{{topic, 0} => 0})

      assert Admin.list_consumer_groups(admin) == {:ok, Enum.map(groups, &{&1, :empty})}
      assert Admin.delete_consumer_groups(admin, groups) == {:ok, Map.new(groups, &{&1, :ok})}
    end
  end

  test "the ends of a log are listed", %{admin: admin} = ctx do
    topic = create_topic!(ctx.cluster, partitions: 2)
    [first, second] = partitions = [{topic, 0}, {topic, 1}]
    Java.seed(ctx.cluster, topic, 10, partition: 0)
    Java.Admin.delete_records(ctx.cluster, first, 4)

    assert Admin.list_earliest_offsets(admin, partitions) == {:ok, %{first => 4, second => 0}}
    assert Admin.list_end_offsets(admin, partitions) == {:ok, %{first => 10, second => 0}}
  end

  describe "a group" do
    for {protocol, oldest} <- [classic: "2.6", consumer: "4.0"] do
      @tag min_kafka: oldest
      test "of the #{protocol} protocol is followed through its life", %{group: group} = ctx do
        admin = ctx.admin
        topic = create_topic!(ctx.cluster, partitions: 2)
        [first, second] = partitions = [{topic, 0}, {topic, 1}]
        Java.seed(ctx.cluster, topic, 5, partition: 0)
        properties = %{"group.protocol" => unquote("#{protocol}")}
        member = Java.member(ctx.cluster, group, [topic], properties: properties)
        receive_records(member, 5)

        eventually(fn ->
          assert {:ok, %{^group => %{state: :stable, members: [{<<_, _::binary>>, ^partitions}]}}} =
                   Admin.describe_consumer_groups(admin, [group])
        end)

        assert {group, :stable} in elem(Admin.list_consumer_groups(admin), 1)
        assert Admin.delete_consumer_groups(admin, [group]) == {:ok, %{group => @not_empty}}
        assert Admin.alter_consumer_group_offsets(admin, group, %{first => 0}) == @not_empty
        assert {:ok, %{^second => %{end_offset: 0}}} = Admin.consumer_group_lag(admin, group)
        refute "__consumer_offsets" in Admin.list_topics(admin)

        Java.close(member)
        assert {group, :empty} in elem(Admin.list_consumer_groups(admin), 1)

        assert Admin.list_consumer_group_offsets(admin, %{group => [first]}) ==
                 {:ok, %{group => %{first => 5}}}

        assert Admin.alter_consumer_group_offsets(admin, group, %{first => 2}) == :ok
        assert %{^first => 2} = Java.Admin.committed_offsets(ctx.cluster, group)
        assert Admin.delete_consumer_groups(admin, [group]) == {:ok, %{group => :ok}}
        refute List.keymember?(elem(Admin.list_consumer_groups(admin), 1), group, 0)
      end
    end

    test "that does not exist is dead and has no offsets", %{admin: admin, group: group} = ctx do
      partition = {create_topic!(ctx.cluster), 0}

      assert Admin.describe_consumer_groups(admin, [group]) ==
               {:ok, %{group => %{state: :dead, members: []}}}

      assert Admin.list_consumer_group_offsets(admin, %{group => [partition]}) ==
               {:ok, %{group => %{partition => nil}}}

      assert Admin.consumer_group_lag(admin, group) == {:ok, %{}}

      assert Admin.delete_consumer_groups(admin, [group]) ==
               {:ok, %{group => {:error, "The group id does not exist."}}}
    end

    test "has a lag on its other topics when one is deleted", %{group: group} = ctx do
      [kept, deleted] = for _ <- 1..2, do: create_topic!(ctx.cluster)
      Java.seed(ctx.cluster, kept, 3)
      Java.Admin.set_offsets(ctx.cluster, group, %{{kept, 0} => 1, {deleted, 0} => 0})
      proxy = start_proxy!(ctx.cluster)
      admin = start_supervised!({Admin, servers: Proxy.servers(proxy)}, id: :proxied)

      # The coordinator drops such commits after a while, so they are read before the deletion.
      Proxy.hold(proxy, :response, :offset_fetch)
      lag = Task.async(fn -> Admin.consumer_group_lag(admin, group) end)
      assert_receive {:held, commits}
      assert commits.bytes =~ deleted
      :ok = Admin.delete_topics(ctx.admin, [deleted])
      Proxy.release(commits)

      assert Task.await(lag, :infinity) ==
               {:ok, %{{kept, 0} => %{committed: 1, end_offset: 3, lag: 2}}}
    end

    test "is set to any position, and its lag follows", %{admin: admin, group: group} = ctx do
      topic = create_topic!(ctx.cluster)
      now = System.os_time(:millisecond)
      Java.produce(ctx.cluster, topic, for(n <- 0..9, do: %{value: "v", timestamp: now + n}))
      Java.Admin.delete_records(ctx.cluster, {topic, 0}, 1)

      for {position, offset} <- [
            {3, 3},
            {{:offset, 4}, 4},
            {:earliest, 1},
            {:latest, 10},
            {{:timestamp, now + 7}, 7},
            {{:timestamp, now + 99}, 10}
          ] do
        assert Admin.alter_consumer_group_offsets(admin, group, %{{topic, 0} => position}) == :ok

        assert Admin.consumer_group_lag(admin, group) ==
                 {:ok, %{{topic, 0} => %{committed: offset, end_offset: 10, lag: 10 - offset}}}
      end
    end
  end

  test "a call outlasts lost connections and a coordinator that is loading", ctx do
    partition = {create_topic!(ctx.cluster), 0}
    Java.Admin.set_offsets(ctx.cluster, ctx.group, %{partition => 7})
    proxy = start_proxy!(ctx.cluster)
    admin = start_supervised!({Admin, servers: Proxy.servers(proxy)}, id: :proxied)
    Proxy.cut_mid_frame(proxy, :response, :find_coordinator, times: 2)
    Proxy.fail(proxy, :offset_fetch, _coordinator_loading = 14, times: 2)

    assert Admin.list_consumer_group_offsets(admin, %{ctx.group => [partition]}) ==
             {:ok, %{ctx.group => %{partition => 7}}}

    assert Proxy.count(proxy, :offset_fetch) == 3
  end

  test "with the brokers down, a call ends at its time limit and says why" do
    params = %{"default.api.timeout.ms" => 1000, "request.timeout.ms" => 1000}

    {:ok, admin} =
      Admin.start_link(servers: ["127.0.0.1:#{Ports.reserve()}"], admin_params: params)

    assert {:error, "timed out after 1000 ms: cannot connect" <> _} = Admin.list_topics(admin)
    assert Admin.stop(admin) == :ok
    assert Admin.stop(admin) == {:error, :not_found}
  end

  test "empty lists give empty results", %{admin: admin, group: group} do
    assert Admin.create_topics(admin, []) == :ok
    assert Admin.delete_topics(admin, []) == :ok
    assert Admin.describe_topics(admin, []) == {:ok, %{}}
    assert Admin.list_end_offsets(admin, []) == {:ok, %{}}
    assert Admin.list_consumer_group_offsets(admin, %{group => []}) == {:ok, %{group => %{}}}
  end

  test "a malformed argument raises in the caller, and the admin goes on", %{admin: admin} do
    for {complaint, call} <- [
          {"a list of names", &Admin.describe_topics(&1, "orders")},
          {"the name of a topic", &Admin.delete_topics(&1, [<<255>>])},
          {"a partition", &Admin.list_end_offsets(&1, [{"orders", -1}])},
          {"a count of partitions", &Admin.create_topics(&1, [{"orders", 0}])},
          {"a count of partitions", &Admin.create_topics(&1, [{"orders", false}])},
          {"a replication factor", &Admin.create_topics(&1, [{"a", replication_factor: false}])},
          {"unknown option :replicas", &Admin.create_topics(&1, [{"orders", replicas: 1}])},
          {"an offset", &Admin.alter_consumer_group_offsets(&1, "g", %{{"orders", 0} => :first})}
        ] do
      assert_raise ArgumentError, ~r/#{complaint}/, fn -> call.(admin) end
    end

    assert is_list(Admin.list_topics(admin))
  end
end
