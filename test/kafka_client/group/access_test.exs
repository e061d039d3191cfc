defmodule KafkaClient.Group.AccessTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureLog
  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.Poller

  @moduletag min_kafka: "3.0"
  @everyone "User:ANONYMOUS"

  # Everything is allowed but what a test denies.
  setup_all do
    properties = %{
      "authorizer.class.name" => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
      "allow.everyone.if.no.acl.found" => true,
      "group.consumer.session.timeout.ms" => 45_000
    }

    [cluster: start_cluster!(properties: properties)]
  end

  setup %{cluster: cluster}, do: [topic: create_topic!(cluster)]

  for {protocol, tags} <- Keyword.delete(protocols(), :cooperative) do
    describe "#{protocol}:" do
      @describetag [protocol: protocol] ++ tags

      test "a forbidden topic is logged once and holds up no other", context do
        %{cluster: cluster, topic: topic} = context
        secret = create_topic!(cluster)
        Enum.each([topic, secret], &Java.produce(cluster, &1, ["value"]))
        Java.Admin.create_acls(cluster, @everyone, {:topic, secret}, [:all], permission: :deny)

        log =
          capture_log(fn ->
            poller = start_poller!(context, subscriptions: [topic, secret])
            assert_receive {^poller, {:record, %{topic: ^topic}}}
            Java.Admin.delete_acls(cluster, @everyone)
            assert_receive {^poller, {:record, %{topic: ^secret}}}
          end)

        assert length(String.split(log, "topic #{secret}: ")) == 2
      end

      test "a forbidden group ends the poller", %{cluster: cluster, group: group} = context do
        Java.Admin.create_acls(cluster, @everyone, {:group, group}, [:all], permission: :deny)
        Process.flag(:trap_exit, true)
        {:ok, poller} = Poller.start_link(options(context, processor: self()))
        assert_receive {:EXIT, ^poller, %{reason: :group_authorization_failed} = error}
        assert error.message =~ "group #{group}"
      end
    end
  end

  test "a restart of the only broker costs no assignment and no ack", context do
    Java.seed(context.cluster, context.topic, 10)
    poller = start_poller!(context, params: %{"session.timeout.ms" => 120_000})
    records = receive_records(poller, 10)
    Cluster.kill_broker(context.cluster, 1)
    Poller.ack(records)
    Cluster.start_broker(context.cluster, 1)

    assert Poller.commit(poller) == :ok
    assert committed(context) == %{{context.topic, 0} => 10}
    refute_received {^poller, {:unassigned, _}}
  end
end
