defmodule KafkaClient.Security.SaslTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Secured

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.{Admin, Error, Producer}
  alias KafkaClient.Test.{Certificates, Producing}

  @password_mechanisms ~w(PLAIN SCRAM-SHA-256 SCRAM-SHA-512)

  setup_all do
    ca = Certificates.authority("ca")

    listeners = [
      sasl: sasl_listener(),
      sasl_tls: sasl_listener(tls_listener(broker_certificate(ca))),
      plain_only: sasl_listener(properties: %{"sasl.enabled.mechanisms" => "PLAIN"}),
      observed: sasl_listener(proxy: true),
      rotating: sasl_listener(proxy: true, properties: %{"connections.max.reauth.ms" => 2500}),
      renewing: sasl_listener(proxy: true, properties: %{"connections.max.reauth.ms" => 2500})
    ]

    cluster = start_cluster!(listeners: listeners)
    Java.Admin.put_scram_user(cluster, "ann", password())
    seeded = create_topic!(cluster)
    Java.produce(cluster, seeded, ["first"])
    [cluster: cluster, seeded: seeded, ca: ca]
  end

  defp bearer(provider, more \\ %{}) do
    Map.merge(more, %{
      "security.protocol" => "SASL_PLAINTEXT",
      "sasl.mechanism" => "OAUTHBEARER",
      "sasl.oauthbearer.token.provider" => provider
    })
  end

  defp refusal(context, listener, params) do
    assert %Error{reason: :authentication, message: message} =
             read_first(context, listener, params)

    refute message =~ "hunter2"
    message
  end

  defp start_poller!(servers, topic, params, options \\ []) do
    options = [servers: servers, subscriptions: [topic], consumer_params: params] ++ options
    start_link_supervised!({Poller, [processor: self()] ++ options}, id: make_ref())
  end

  # The line that a new poller logs about its provider.
  defp provider_failure(context, params) do
    poller = start_poller!(Cluster.servers(context.cluster, :sasl), context.seeded, params)
    line = assert_log(poller, :error, "sasl.oauthbearer.token.provider")
    refute line =~ "hunter2"
    line
  end

  defp observed do
    receive do
      {:frame, frame} -> [frame | observed()]
    after
      0 -> []
    end
  end

  test "every mechanism logs in, with and without TLS", context do
    tls = Map.put(trust(context.ca), "security.protocol", "SASL_SSL")

    bearers = [
      bearer(fn -> token("ann") end),
      bearer({KafkaClient.Test.Secured, :token, ["ann"]})
    ]

    for params <- bearers ++ Enum.map(@password_mechanisms, &login(&1, "ann")) do
      assert read_first(context, :sasl, params) == {:ok, "first"}
      assert read_first(context, :sasl_tls, Map.merge(params, tls)) == {:ok, "first"}
    end
  end

  test "the params that log Java in log us in", %{cluster: cluster} = context do
    for {mechanism, module} <- [{"PLAIN", "plain.Plain"}, {"SCRAM-SHA-512", "scram.Scram"}] do
      jaas = """
      org.apache.kafka.common.security.#{module}LoginModule required // the service's own
        username='ann' password=#{inspect(password())};
      """

      params = %{
        "security.protocol" => "sasl_plaintext",
        "sasl.mechanism" => mechanism,
        "sasl.jaas.config" => jaas
      }

      assert [%{value: "first"}] =
               Java.read(Cluster.servers(cluster, :sasl), context.seeded, properties: params)

      assert read_first(context, :sasl, params) == {:ok, "first"}
    end
  end

  test "a wrong password or user is refused", context do
    for mechanism <- @password_mechanisms,
        {user, password} <- [{"ann", "hunter2"}, {"eve", password()}] do
      assert refusal(context, :sasl, login(mechanism, user, password)) =~
               ~r/login was refused: .*(Invalid username or password|invalid credentials)/
    end
  end

  test "a port that wants another login, or none, says which", context do
    assert refusal(context, :plain_only, login("SCRAM-SHA-256", "ann")) =~ "only PLAIN"
    assert refusal(context, :plaintext, login("PLAIN", "ann")) =~ "takes no login"
    assert refusal(context, :plain_only, %{}) =~ "needs a login with PLAIN"
    assert refusal(context, :sasl_tls, trust(context.ca)) =~ "needs a login with"
  end

  test "extensions travel with the token", %{cluster: cluster} = context do
    proxy = start_proxy!(cluster, listener: :observed)
    Proxy.observe(proxy, :request, :sasl_authenticate)

    extensions = %{
      "sasl.jaas.config" => "OAuthBearerLoginModule required extension_pool='p 1';",
      "sasl.oauthbearer.extensions" => ["cluster=c1"]
    }

    assert read_first(context, :observed, bearer(fn -> token("ann") end, extensions)) ==
             {:ok, "first"}

    assert_receive {:frame, frame}
    assert frame.bytes =~ "\x01pool=p 1\x01cluster=c1\x01\x01"
  end

  test "a provider's every failure is named, without what it held", context do
    later = DateTime.add(DateTime.utc_now(), 60)

    assert refusal(context, :sasl, bearer(fn -> {:ok, "hunter2", later} end)) =~
             ~r/token was refused: .*invalid_token/

    watch_logs()

    for {provider, cause} <- [
          {fn -> {:ok, "hunter2\x01a=b", later} end, "not one word"},
          {fn -> {:ok, "hunter2", 3600} end, "has expired"},
          {fn -> {:ok, "hunter2"} end, "returned {:ok, _}, not {:ok, token, expires_at}"},
          {fn -> {:error, "the issuer is down"} end, "failed: the issuer is down"},
          {fn -> {:error, {:http, 401, "hunter2"}} end, "failed: {:http, 401, _}"},
          {fn -> raise "no credentials" end,
           ~r/raised RuntimeError .no credentials. at .*sasl_test/},
          {{Map, :fetch!, [%{secret: "hunter2"}, :token]}, "raised KeyError"},
          {{Nowhere, :token, ["hunter2"]}, "UndefinedFunctionError at Nowhere.token/1"},
          {fn -> exit({:timeout, ["hunter2"]}) end, "exited with {:timeout, _}"},
          {fn -> Process.exit(self(), :kill) end, "exited with :killed"}
        ] do
      assert provider_failure(context, bearer(provider)) =~ cause
    end
  end

  test "every client outlasts a provider that fails at first", %{cluster: cluster} = context do
    servers = Cluster.servers(cluster, :sasl)

    flaky = fn ->
      calls = :atomics.new(1, [])

      bearer(fn ->
        if :atomics.add_get(calls, 1, 1) < 3, do: {:error, :busy}, else: token("ann")
      end)
    end

    assert read_first(context, :sasl, flaky.()) == {:ok, "first"}
    producer = Producing.start_producer!(servers, flaky.())
    assert [%{offset: 0}] = Producing.write!(producer, [%{topic: create_topic!(cluster)}])
    admin = start_supervised!({Admin, servers: servers, admin_params: flaky.()})
    assert context.seeded in Admin.list_topics(admin)
  end

  test "a hanging provider blocks nothing, and is ended", %{cluster: cluster} = context do
    test = self()

    provider = fn ->
      send(test, {:called, self()})
      Process.sleep(:infinity)
    end

    poller = start_poller!(Cluster.servers(cluster, :sasl), context.seeded, bearer(provider))
    assert_receive {:called, _}
    assert Poller.stats(poller) == %{}
    assert read_first(context, :sasl, bearer(fn -> token("ann") end)) == {:ok, "first"}

    watch_logs()

    assert provider_failure(context, bearer(provider, %{"sasl.login.read.timeout.ms" => 100})) =~
             "did not return within 100ms"

    assert_receive {:called, hanging}
    monitor = Process.monitor(hanging)
    assert_receive {:DOWN, ^monitor, :process, _, _}
  end

  test "sessions and tokens are renewed under load, on the same connections", %{
    cluster: cluster
  } do
    proxy = start_proxy!(cluster, listener: :renewing)
    topic = create_topic!(cluster)
    Proxy.observe(proxy, :request, :sasl_handshake)
    calls = :counters.new(1, [])

    # Every other call fails, which the last token must bridge.
    provider = fn ->
      :counters.add(calls, 1, 1)
      if rem(:counters.get(calls, 1), 2) == 0, do: {:error, :busy}, else: token("ann", 4000)
    end

    logins = [
      bearer(provider, %{"sasl.login.refresh.window.factor" => 0.5}),
      login("PLAIN", "ann"),
      login("SCRAM-SHA-512", "ann")
    ]

    pollers = for params <- logins, do: start_poller!(Proxy.servers(proxy), topic, params)
    for poller <- pollers, do: assert_receive({^poller, :caught_up})

    producer =
      start_link_supervised!(
        {Producer, servers: Proxy.servers(proxy), producer_params: login("SCRAM-SHA-256", "ann")}
      )

    round = fn first ->
      records = for n <- first..(first + 499), do: %{topic: topic, value: "#{n}"}
      assert producer |> Producer.sync_send(records, 30_000) |> Enum.all?(&match?({:ok, _}, &1))

      for poller <- pollers do
        received = receive_records(poller, 500, &Poller.ack/1)
        assert Enum.map(received, & &1.value) == Enum.map(records, & &1.value)
      end
    end

    # Three renewals outlast any one session or token.
    renewed? = fn handshakes, mechanism ->
      connections = for frame <- handshakes, frame.bytes =~ mechanism, do: frame.reader
      Enum.any?(Enum.frequencies(connections), fn {_connection, count} -> count > 3 end)
    end

    Enum.reduce_while(Stream.iterate(0, &(&1 + 500)), [], fn first, handshakes ->
      round.(first)
      handshakes = observed() ++ handshakes
      done? = Enum.all?(["OAUTHBEARER" | @password_mechanisms], &renewed?.(handshakes, &1))
      {if(done?, do: :halt, else: :cont), handshakes}
    end)
  end

  test "a running client outlasts a refused login", %{cluster: cluster} = context do
    proxy = start_proxy!(cluster, listener: :rotating)
    topic = create_topic!(cluster)
    Java.Admin.put_scram_user(cluster, "cy", password())
    params = login("SCRAM-SHA-256", "cy")
    eventually(fn -> read_first(context, :sasl, params) == {:ok, "first"} end)
    poller = start_poller!(Proxy.servers(proxy), topic, params, group_id: context.group)
    assert_receive {^poller, {:assigned, [_]}}

    producer =
      start_link_supervised!({Producer, servers: Proxy.servers(proxy), producer_params: params})

    assert [{:ok, _}] =
             producer
             |> Producer.sync_send([%{topic: topic, value: "before"}], 30_000)
             |> Enum.to_list()

    watch_logs()
    Java.Admin.put_scram_user(cluster, "cy", "changed")
    assert assert_log(poller, :error, ~r/cannot connect.*login was refused/) =~ "still trying"

    Proxy.cut(proxy)
    Producer.send(producer, %{topic: topic, value: "after"})
    assert assert_log(producer, :error, ~r/cannot connect.*login was refused/) =~ "still trying"

    Java.Admin.put_scram_user(cluster, "cy", password())
    assert_receive {^poller, {:record, %{value: "after"}}}
  end
end
