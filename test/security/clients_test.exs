defmodule KafkaClient.Security.ClientsTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureLog
  import KafkaClient.Test.Secured

  alias KafkaClient.{Admin, Consumer, Error, GenStageProducer, Producer}
  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Certificates

  setup_all do
    ca = Certificates.authority("ca")
    listener = sasl_listener(tls_listener(broker_certificate(ca), client_ca: ca))
    cluster = start_cluster!(listeners: [secured: listener], properties: authorizer(["ann"]))
    store = Certificates.pkcs12(Certificates.issue(ca, "client"), "hunter2")

    tls =
      Map.merge(trust(ca), %{
        "security.protocol" => "SASL_SSL",
        "ssl.keystore.location" => store,
        "ssl.keystore.password" => "hunter2"
      })

    [cluster: cluster, secured: Cluster.servers(cluster, :secured), tls: tls]
  end

  setup %{cluster: cluster}, do: [topic: create_topic!(cluster)]

  defp child(module, context, user, options \\ []) do
    {password, options} = Keyword.pop(options, :password, password())
    params = Map.merge(login("PLAIN", user, password), context.tls)
    consuming = [consumer_params: params, subscriptions: [context.topic]]

    own =
      case module do
        Admin -> [admin_params: params]
        Producer -> [producer_params: params]
        Poller -> [processor: self()] ++ consuming
        Consumer -> [handler: &Function.identity/1] ++ consuming
        GenStageProducer -> consuming
      end

    {module, [servers: context.secured] ++ own ++ options}
  end

  defp start!(child), do: start_supervised!(child, id: make_ref(), restart: :temporary)

  defp send!(producer, records),
    do: producer |> Producer.sync_send(records, 30_000) |> Enum.to_list()

  defp exit_reason({module, options}) do
    Process.flag(:trap_exit, true)
    {:ok, pid} = module.start_link(options)
    assert_receive {:EXIT, ^pid, reason}
    reason
  end

  test "every client works over mutual TLS with a login", %{topic: topic} = context do
    assert topic in Admin.list_topics(start!(child(Admin, context, "ann")))

    values = for size <- [1, 16_385, 900_000], do: :crypto.strong_rand_bytes(size)

    send!(
      start!(child(Producer, context, "ann")),
      for(it <- values, do: %{topic: topic, value: it})
    )

    assert Enum.map(Java.read(context.cluster, topic), & &1.value) == values

    poller = start!(child(Poller, context, "ann", group_id: context.group))
    receive_records(poller, 3, &Poller.ack/1)
    assert Poller.commit(poller) == :ok
    assert Java.Admin.committed_offsets(context.cluster, context.group) == %{{topic, 0} => 3}
  end

  test "a wrong password fails every client with its cause", context do
    for module <- [Poller, Consumer, Producer],
        group <- [[], [group_id: context.group]],
        module != Producer or group == [] do
      assert %Error{reason: :authentication} =
               exit_reason(child(module, context, "ann", [password: "x"] ++ group))
    end

    admin = start!(child(Admin, context, "ann", password: "x"))
    assert {:error, message} = Admin.describe_topics(admin, [context.topic])
    assert message =~ "Invalid username or password"
  end

  test "a consumer names the topic that it may not read, and reads it once it may", context do
    %{cluster: cluster, topic: topic, group: group} = context
    Java.produce(cluster, topic, ["first"])
    Java.Admin.create_acls(cluster, "User:bob", {:group, group}, [:read])
    described = create_topic!(cluster)
    Java.Admin.create_acls(cluster, "User:bob", {:topic, described}, [:describe])
    Java.produce(cluster, described, ["second"])
    await_acl(context, described)
    watch_logs()

    pollers =
      for options <- [[], [group_id: group]] do
        {Poller, options} = child(Poller, context, "bob", options)

        poller =
          start!({Poller, Keyword.put(options, :subscriptions, [create_allowed!(context)])})

        for denied <- [topic, described] do
          Poller.subscribe(poller, [denied])
          assert_log(poller, :error, ~r/#{denied}.*authorization failed/)
        end

        Poller.subscribe(poller, [topic, described])
        poller
      end

    for it <- [topic, described],
        do: Java.Admin.create_acls(cluster, "User:bob", {:topic, it}, [:read])

    for poller <- pollers,
        do:
          assert(
            poller |> receive_records(2) |> Enum.map(& &1.value) |> Enum.sort() ==
              ~w(first second)
          )
  end

  test "a member names the group that it may not join", %{group: group} = context do
    assert %Error{reason: :group_authorization_failed, message: message} =
             exit_reason(child(Poller, context, "bob", group_id: group))

    assert message =~ group
  end

  test "the producer and the admin name what an ACL is missing for", %{topic: topic} = context do
    allowed = create_allowed!(context)
    producer = start!(child(Producer, context, "bob"))
    assert [{:error, %{topic: ^topic}, message}] = send!(producer, [%{topic: topic, value: "v"}])
    assert message =~ ~r/#{topic}.*authorization failed/

    admin = start!(child(Admin, context, "bob"))
    {group, partition} = {context.group, {topic, 0}}

    for result <- [
          Producer.partitions_for(producer, topic),
          Admin.describe_topics(admin, [allowed, topic]),
          Admin.delete_topics(admin, [topic]),
          Admin.list_end_offsets(admin, [{allowed, 0}, partition])
        ],
        do: assert(result == {:error, "topic #{topic}: Topic authorization failed."})

    denied = {:error, "group #{group}: Group authorization failed."}
    assert Admin.describe_consumer_groups(admin, [group]) == denied
    assert Admin.list_consumer_group_offsets(admin, %{group => [partition]}) == denied
    assert Admin.alter_consumer_group_offsets(admin, group, %{partition => 0}) == denied
    assert Admin.delete_consumer_groups(admin, [group]) == {:ok, %{group => denied}}
  end

  for module <- [Poller, Consumer, Producer, Admin, GenStageProducer] do
    if module == GenStageProducer, do: @tag(:gen_stage)

    test "#{inspect(module)} shows no secret in its state, reports or errors", context do
      {module, options} = child = child(unquote(module), context, "ann")
      Process.flag(:trap_exit, true)
      {:ok, supervisor} = Supervisor.start_link([child], strategy: :one_for_one, max_restarts: 0)
      [{_id, pid, _type, _modules}] = Supervisor.which_children(supervisor)
      {:links, links} = Process.info(pid, :links)

      for process <- [pid | links], is_pid(process), process != self() do
        refute_secret(:sys.get_status(process))
        refute_secret(Process.info(process, [:dictionary, :messages, :backtrace]))
      end

      log =
        capture_log(fn ->
          :sys.terminate(pid, :broken)
          assert_receive {:EXIT, ^supervisor, :shutdown}
        end)

      assert log =~ ":broken"
      refute_secret(log)

      for wrong <- [[nme: :typo], [name: "text"]] do
        try do
          flunk(inspect(module.start_link(wrong ++ options)))
        rescue
          error in ArgumentError -> refute_secret({error, __STACKTRACE__})
        end
      end
    end
  end

  defp refute_secret(term) do
    printed = inspect(term, limit: :infinity, printable_limit: :infinity, binaries: :as_strings)
    refute printed <> to_string(:io_lib.format(~c"~tp", [term])) =~ "hunter2"
  end

  # A topic that bob may use. Without any, he gets no producer id.
  defp create_allowed!(%{cluster: cluster} = context) do
    topic = create_topic!(cluster)
    Java.Admin.create_acls(cluster, "User:bob", {:topic, topic}, [:read, :write])
    await_acl(context, topic)
    topic
  end

  defp await_acl(context, topic) do
    admin = start!(child(Admin, context, "bob"))
    eventually(fn -> topic in Admin.list_topics(admin) end)
  end
end
