defmodule KafkaClient.Test.ClusterTest do
  use KafkaClient.Test.Case

  alias Java.Admin
  alias KafkaClient.Test.OsProcess

  @tag cluster: [brokers: 3, racks: ~w(a b c)]
  test "leaders and coordinators move, and brokers fail and return", %{
    cluster: cluster,
    group: group
  } do
    topic = create_topic!(cluster, replicas: [[1, 2]])
    tp = {topic, 0}
    Java.produce(cluster, topic, ["kept"])
    Admin.move_leader(cluster, tp, 3)
    assert [%{leader: 3, replicas: [3, 1]}] = Admin.describe_topic(cluster, topic)

    other = rem(Admin.coordinator(cluster, group), 3) + 1
    Admin.move_coordinator(cluster, group, other)
    eventually(fn -> assert Admin.coordinator(cluster, group) == other end)

    Cluster.stop_broker(cluster, 1)
    Java.produce(cluster, topic, ["lost"])
    Cluster.kill_broker(cluster, 3)
    eventually(fn -> assert Admin.leader(cluster, tp) == nil end)
    Cluster.start_broker(cluster, 1)
    Admin.elect_unclean(cluster, tp)
    assert [%{value: "kept"}] = Java.read(cluster, topic)
  end

  @tag cluster: []
  test "a broker keeps its records through a freeze and a kill", %{cluster: cluster} do
    topic = create_topic!(cluster)
    Cluster.freeze_broker(cluster)
    write = Task.async(fn -> Java.produce(cluster, topic, ["late"]) end)
    assert Task.yield(write, 500) == nil
    Cluster.thaw_broker(cluster)
    Task.await(write, :infinity)

    Cluster.kill_broker(cluster)
    Cluster.start_broker(cluster)
    eventually(fn -> assert [%{value: "late"}] = Java.read(cluster, topic) end)
  end

  @scram "org.apache.kafka.common.security.scram.ScramLoginModule required"

  @tag min_kafka: "3.5"
  test "an extra listener logs users in behind an advertised proxy, under ACLs" do
    login = %{
      "sasl.enabled.mechanisms" => "SCRAM-SHA-256",
      "scram-sha-256.sasl.jaas.config" => "#{@scram};"
    }

    cluster =
      start_cluster!(
        listeners: [sasl: [protocol: "SASL_PLAINTEXT", proxy: true, properties: login]],
        properties: %{
          "authorizer.class.name" => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
          "super.users" => "User:ANONYMOUS"
        }
      )

    proxy = start_proxy!(cluster, listener: :sasl)
    assert Proxy.servers(proxy) == Cluster.servers(cluster, :sasl)
    Admin.put_scram_user(cluster, "ann", "secret")
    Admin.set_quotas(cluster, %{"user" => "ann"}, %{"producer_byte_rate" => 1_000_000})
    Admin.create_acls(cluster, "User:ann", {:topic, "open"}, [:write], pattern: :prefixed)
    for topic <- ~w(opened closed), do: Admin.create_topic(cluster, topic)

    ann = %{
      "security.protocol" => "SASL_PLAINTEXT",
      "sasl.mechanism" => "SCRAM-SHA-256",
      "sasl.jaas.config" => ~s(#{@scram} username="ann" password="secret";)
    }

    write = &Java.produce(Proxy.servers(proxy), &1, ["v"], properties: ann)
    assert [%{offset: 0}] = write.("opened")
    assert Proxy.count(proxy, :produce) == 1
    assert_raise RuntimeError, ~r/TopicAuthorization/, fn -> write.("closed") end

    Admin.delete_acls(cluster, "User:ann")
    eventually(fn -> assert_raise RuntimeError, ~r/Authorization/, fn -> write.("opened") end end)
  end

  test "a killed VM leaves no program or directory behind, even a frozen one" do
    script = """
    alias KafkaClient.Test.OsProcess
    program = OsProcess.open("sleep", ["600"])
    IO.puts("\#{program.os_pid} \#{OsProcess.scratch_directory()}")
    Process.sleep(:infinity)
    """

    ebin = Application.app_dir(:kafka_client, "ebin")
    %{port: port} = vm = OsProcess.open("elixir", ["-pa", ebin, "-e", script])
    assert_receive {^port, {:data, line}}
    [os_pid, directory] = String.split(line)
    state = fn -> "ps" |> System.cmd(["-o", "comm=,stat=", "-p", os_pid]) |> elem(0) end
    eventually(fn -> state.() =~ "sleep" end)
    assert File.dir?(directory)

    OsProcess.signal(%OsProcess{os_pid: os_pid}, "STOP")
    OsProcess.signal(vm, "KILL")
    # Where nothing reaps orphans, a dead one stays listed as a zombie.
    eventually(fn -> state.() == "" or state.() =~ "Z" end)
    eventually(fn -> not File.exists?(directory) end)
  end
end
