defmodule KafkaClient.Security.TlsTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.{Certificates, Secured}

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Error

  @unchecked %{"ssl.endpoint.identification.algorithm" => ""}

  setup_all do
    ca = authority("ca")
    impostor = authority("ca")

    limited =
      authority("limited",
        issuer: ca,
        extensions: ["nameConstraints=critical,permitted;DNS:elsewhere.test"]
      )

    own = authority("localhost", extensions: ["subjectAltName=DNS:localhost"])
    good = broker_certificate(ca, key: :rsa)
    elsewhere = ["subjectAltName=DNS:elsewhere.test"]

    certificates = [
      tls: good,
      chained: broker_certificate(authority("intermediate", issuer: ca)),
      expired: broker_certificate(ca, days: 0),
      misnamed: issue(ca, "localhost", extensions: elsewhere),
      named_in_cn: issue(ca, "localhost"),
      limited_cn: issue(limited, "localhost"),
      self_signed: own,
      v1: issue(ca, "localhost", key: :rsa, extensions: []),
      v1_expired: issue(ca, "localhost", extensions: [], days: 0),
      v1_forged: issue(impostor, "localhost", extensions: []),
      v1_misnamed: issue(ca, "elsewhere.test", extensions: [])
    ]

    listeners =
      [
        by_address: tls_listener(good, proxy: true),
        tls12: tls_listener(good, properties: %{"ssl.enabled.protocols" => "TLSv1.2"})
      ] ++ for {name, it} <- certificates, do: {name, tls_listener(it, host: "localhost")}

    cluster = start_cluster!(listeners: listeners, properties: %{"num.network.threads" => 1})
    seeded = create_topic!(cluster)
    Java.produce(cluster, seeded, ["first"])
    [cluster: cluster, seeded: seeded, ca: ca, own: own, trust: trust(ca)]
  end

  defp refusal(context, listener, params) do
    assert %Error{reason: :tls, message: message} = read_first(context, listener, params)
    message
  end

  test "records of every size arrive whole", %{cluster: cluster, trust: trust} do
    start_proxy!(cluster, listener: :by_address)
    topic = create_topic!(cluster)

    values =
      for size <- [0, 1, 16_383, 16_385, 70_000, 900_000], do: :crypto.strong_rand_bytes(size)

    Java.produce(cluster, topic, values)

    options = [
      servers: Cluster.servers(cluster, :by_address),
      subscriptions: [topic],
      consumer_params: trust
    ]

    poller = start_link_supervised!({Poller, [processor: self()] ++ options})
    assert Enum.map(receive_records(poller, 6, &Poller.ack/1), & &1.value) == values
  end

  test "the certificates that Java accepts are accepted", %{trust: trust} = context do
    for listener <- [:tls, :tls12, :chained, :named_in_cn, :v1],
        do: assert(read_first(context, listener, trust) == {:ok, "first"}, "#{listener}")

    assert read_first(context, :v1, Map.put(trust, "ssl.protocol", "TLSv1.2")) == {:ok, "first"}
    assert read_first(context, :self_signed, trust(context.own)) == {:ok, "first"}
  end

  test "an unknown CA is refused, also without the host name check", context do
    for {listener, trust} <- [
          tls: trust(context.own),
          tls: Map.merge(trust(context.own), @unchecked),
          v1: trust(context.own),
          v1_forged: Map.merge(context.trust, @unchecked)
        ] do
      assert refusal(context, listener, trust) =~ "unknown CA"
    end

    assert refusal(context, :self_signed, context.trust) =~ "is unknown"
  end

  test "a wrong host name is refused unless the check is off", %{trust: trust} = context do
    for listener <- [:misnamed, :v1_misnamed] do
      assert refusal(context, listener, trust) =~ ~r/host name "localhost", only .*elsewhere.test/
      assert read_first(context, listener, Map.merge(trust, @unchecked)) == {:ok, "first"}
    end
  end

  test "a name in the CN does not get around a CA's name constraints", context do
    assert refusal(context, :limited_cn, context.trust) =~ "not valid for the host name"
  end

  test "an expired certificate is refused", context do
    for listener <- [:expired, :v1_expired],
        do: assert(refusal(context, listener, context.trust) =~ "certificate expired on")
  end

  test "TLS to a plain port, and the reverse, say so", context do
    assert refusal(context, :plaintext, context.trust) =~ "this port does not speak TLS"
    assert refusal(context, :tls, %{}) =~ "this port speaks TLS"
  end

  test "versions and cipher suites are honoured", %{trust: trust} = context do
    only = &Map.put(trust, &1, &2)
    assert refusal(context, :tls12, only.("ssl.enabled.protocols", "TLSv1.3")) =~ "TLS versions"

    suite = &only.("ssl.cipher.suites", [&1, "TLS_RSA_WITH_AES_128_CBC_SHA"])
    assert read_first(context, :tls, suite.("TLS_AES_128_GCM_SHA256")) == {:ok, "first"}
    assert refusal(context, :tls, suite.("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")) =~ "suites"
  end

  test "a server that shows a good certificate without its key is refused", %{ca: ca} = context do
    {:ok, _} = Application.ensure_all_started(:ssl)

    for version <- [:"tlsv1.2", :"tlsv1.3"], options <- [[], [extensions: []]] do
      files = [certfile: issue(ca, "localhost", options).certificate, keyfile: context.own.key]
      {:ok, listening} = :ssl.listen(0, [ip: {127, 0, 0, 1}, versions: [version]] ++ files)
      {:ok, {_ip, port}} = :ssl.sockname(listening)

      options = [
        servers: ["localhost:#{port}"],
        subscriptions: ["t"],
        consumer_params: context.trust
      ]

      monitor =
        Process.monitor(
          start_supervised!({Poller, [processor: self()] ++ options},
            id: make_ref(),
            restart: :temporary
          )
        )

      {:ok, socket} = :ssl.transport_accept(listening, 30_000)
      assert {:error, _} = :ssl.handshake(socket, 30_000)
      assert_receive {:DOWN, ^monitor, :process, _, %Error{reason: :tls, message: message}}
      assert message =~ "bad signature"
    end
  end

  test "a proxy that hangs up while its broker is down is outlasted", context do
    {:ok, listening} = :gen_tcp.listen(0, ip: {127, 0, 0, 1}, active: false)
    {:ok, port} = :inet.port(listening)

    options = [
      servers: ["127.0.0.1:#{port}"],
      subscriptions: ["t"],
      consumer_params: context.trust
    ]

    poller = start_link_supervised!({Poller, [processor: self()] ++ options})

    for _ <- 1..6 do
      {:ok, socket} = :gen_tcp.accept(listening, 30_000)
      :gen_tcp.close(socket)
    end

    assert Process.alive?(poller)
  end

  # The roots are read from the environment, so each case needs a VM of its own.
  test "the system's roots are the default", %{cluster: cluster} = context do
    script = """
    {:ok, _} = Application.ensure_all_started(:kafka_client)

    for servers <- #{inspect(for name <- [:tls, :named_in_cn], do: Cluster.servers(cluster, name))} do
      options = [servers: servers, subscriptions: ["#{context.seeded}"]]
      options = options ++ [consumer_params: %{"security.protocol" => "SSL"}]

      try do
        options |> KafkaClient.Consumer.Stream.new() |> Enum.take(2)
        IO.puts("result: read")
      catch
        :exit, error -> IO.puts("result: " <> error.message)
      end
    end
    """

    results = fn ca ->
      arguments = ["-pa", Application.app_dir(:kafka_client, "ebin"), "-e", script]
      env = [{"SSL_CERT_FILE", ca.certificate}, {"SSL_CERT_DIR", nil}]
      {output, 0} = System.cmd("elixir", arguments, env: env)
      for "result: " <> result <- String.split(output, "\n"), do: result
    end

    assert ["read", named_in_cn] = results.(context.ca)
    assert named_in_cn =~ "not valid for the host name"
    assert hd(results.(context.own)) =~ "unknown CA"
  end
end
