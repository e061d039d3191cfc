defmodule KafkaClient.Security.StoresTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.{Certificates, Secured}

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.{Config, Error}

  @password "hunter2"

  setup_all do
    ca = authority("ca")
    mutual = &tls_listener(broker_certificate(ca), [client_ca: ca] ++ &1)

    listeners = [
      mutual: mutual.([]),
      mutual12: mutual.(properties: %{"ssl.enabled.protocols" => "TLSv1.2"}),
      proxied: mutual.(proxy: true)
    ]

    cluster = start_cluster!(listeners: listeners, properties: authorizer(["CN=client"]))
    seeded = create_topic!(cluster)
    Java.produce(cluster, seeded, ["first"])
    [cluster: cluster, seeded: seeded, ca: ca, client: issue(ca, "client", key: :rsa)]
  end

  defp assert_reads(context, identity, trust \\ nil) do
    params = Map.merge(trust || trust(context.ca), identity)
    params = Map.put(params, "security.protocol", :ssl)
    assert read_first(context, :mutual, params) == {:ok, "first"}
  end

  defp file(path, password \\ nil, key_password \\ nil) do
    %{
      "ssl.keystore.location" => path,
      "ssl.keystore.password" => password,
      "ssl.key.password" => key_password
    }
  end

  defp inline(key, chain, password \\ nil) do
    %{
      "ssl.keystore.key" => key,
      "ssl.keystore.certificate.chain" => chain,
      "ssl.key.password" => password
    }
  end

  defp rejection(context, params) do
    options = [servers: ["a:1"], admin_params: Map.merge(trust(context.ca), params)]
    %{message: message} = assert_raise ArgumentError, fn -> Config.new!(:admin, options) end
    refute message =~ @password
    message
  end

  test "every kind of key logs in from a PEM file", %{ca: ca} = context do
    for key <- [:ec, :p384, :ed25519, :rsa],
        do: assert_reads(context, file(pem(issue(ca, "client", key: key))))

    assert_reads(context, file(pem(issue(ca, "client", extensions: []))))
  end

  test "a chain is sent whole, whatever its order in the file", %{ca: ca} = context do
    intermediate = authority("intermediate", issuer: ca)
    client = issue(intermediate, "client")
    parts = Enum.map([intermediate.certificate, client.key, client.certificate], &File.read!/1)
    assert_reads(context, file(write(client, parts)))
    assert_reads(context, file(pkcs12(client, @password), @password))
  end

  test "encrypted keys are read, and need their password", %{client: client} = context do
    chain = File.read!(client.chain)

    for command <- [
          ~w(pkcs8 -topk8 -v2 aes-256-cbc),
          ~w(pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1),
          ~w(pkcs8 -topk8 -scrypt -scrypt_N 1024),
          ~w(pkcs8 -topk8 -v1 PBE-SHA1-3DES),
          ~w(pkey -traditional -aes128),
          ~w(pkey -traditional -aes192),
          ~w(pkey -traditional -aes256),
          ~w(pkey -traditional -des3)
        ] do
      key = convert_key(client, command ++ ["-passout", "pass:#{@password}"])
      assert_reads(context, inline(key, chain, @password))

      for password <- [nil, "wrong"],
          do: assert(rejection(context, inline(key, chain, password)) =~ "ssl.key.password")
    end
  end

  test "PEM is read as editors and environments leave it", %{client: client} = context do
    texts = [
      convert_key(client, ~w(pkey -traditional)),
      File.read!(client.chain),
      File.read!(context.ca.certificate)
    ]

    for line_end <- ["\r\n", " ", "", "\\n", " \\\n    "] do
      [key, chain, ca] =
        for text <- texts, do: "\uFEFFsubject=x\n" <> String.replace(text, "\n", line_end)

      assert_reads(context, inline(key, chain), %{"ssl.truststore.certificates" => ca})
    end
  end

  test "OpenSSL's PKCS#12 stores are read", %{client: client, ca: ca} = context do
    for {password, arguments} <- [{@password, []}, {"", []}, {@password, ["-legacy"]}],
        do: assert_reads(context, file(pkcs12(client, password, arguments), password))

    der = for {_, der, _} <- :public_key.pem_decode(File.read!(ca.certificate)), do: der

    for store <- [pkcs12(ca, "", ["-nokeys"]), write(ca, der)],
        do: assert_reads(context, file(pem(client)), %{"ssl.truststore.location" => store})
  end

  test "keytool's JKS stores are read, with a key password of its own", %{ca: ca} = context do
    store = key_store(ca, "client", "store-password", @password, ~w(-storetype JKS -keyalg RSA))
    trust = %{"ssl.truststore.location" => trust_store(ca, "JKS", "pässword")}
    assert_reads(context, file(store, "store-password", @password), trust)

    assert_reads(
      context,
      file(store, nil, @password),
      Map.put(trust, "ssl.truststore.password", "pässword")
    )

    assert rejection(context, file(store, "store-password")) =~ "ssl.key.password"
    assert rejection(context, file(store, "wrong", @password)) =~ "password is wrong"
    assert rejection(context, file(trust["ssl.truststore.location"])) =~ "holds no private key"
    cut = write(ca, binary_part(File.read!(store), 0, 500))
    assert rejection(context, file(cut)) =~ "cut short"
  end

  test "keytool's PKCS#12 stores are read, whatever their name", %{ca: ca} = context do
    store = key_store(ca, "client", @password, @password, ~w(-storetype PKCS12 -keyalg EC))

    trust = %{
      "ssl.truststore.location" => trust_store(ca, "PKCS12", @password),
      "ssl.truststore.password" => @password,
      "ssl.truststore.type" => "jks"
    }

    assert_reads(context, file(store, @password), trust)
    assert rejection(context, file(store, "wrong")) =~ "password is wrong"
  end

  test "a store that cannot be used fails the start, and says why",
       %{ca: ca, client: client} = context do
    trusting = &%{"ssl.truststore.location" => &1}

    for {params, cause} <- [
          {trusting.("/no/such.pem"), ~s(ssl.truststore.location "/no/such.pem": No such file)},
          {trusting.(ca.directory), "not a file"},
          {trusting.(write(ca, "")), "not PEM, PKCS#12 or JKS"},
          {trusting.(client.key), "holds no certificate"},
          {trusting.(write(ca, binary_part(File.read!(ca.certificate), 0, 200))), "cut short"},
          {%{"ssl.truststore.certificates" => "x"}, "set only one of"},
          {file(client.certificate), "holds no private key"},
          {file(pem(issue(ca, "client", key: :p521))), "P-256 or P-384"},
          {inline(File.read!(client.key), File.read!(ca.chain)), "belongs to its key"}
        ] do
      assert rejection(context, params) =~ cause
    end
  end

  test "a store that is empty or only has a password is refused, as in Java", context do
    unset = %{"ssl.truststore.location" => nil, "ssl.truststore.type" => nil}
    pem = %{"ssl.truststore.type" => "PEM", "ssl.keystore.type" => "PEM"}
    servers = Cluster.servers(context.cluster, :mutual)

    for {params, cause} <- [
          {%{"ssl.truststore.location" => ""}, "ssl.truststore.location is empty"},
          {%{"ssl.keystore.location" => " "}, "ssl.keystore.location is empty"},
          {Map.put(pem, "ssl.truststore.certificates", ""), "certificates is empty"},
          {Map.merge(pem, inline("", "")), "ssl.keystore.key is empty"},
          {%{"ssl.truststore.password" => @password}, "but ssl.truststore.location is not"},
          {%{"ssl.keystore.password" => @password}, "but ssl.keystore.location is not"}
        ] do
      params = unset |> Map.merge(params) |> Map.put("security.protocol", "SSL")
      assert rejection(context, params) =~ cause

      assert_raise RuntimeError, ~r/Failed to construct kafka producer/, fn ->
        Java.producer(servers, properties: params)
      end
    end
  end

  test "a missing, foreign or expired client certificate is refused", %{ca: ca} = context do
    expired = issue(ca, "client", days: 0)
    made_at = System.os_time(:second)
    eventually(fn -> System.os_time(:second) > made_at end)

    for listener <- [:mutual, :mutual12],
        identity <- [%{}, file(pem(issue(authority("other"), "client"))), file(pem(expired))] do
      assert %Error{reason: :tls} =
               error = read_first(context, listener, Map.merge(trust(ca), identity))

      assert error.message =~ ~r/client('s)? certificate/
    end
  end

  test "new connections use the store as it is then", %{cluster: cluster, ca: ca} = context do
    proxy = start_proxy!(cluster, listener: :proxied)
    topic = create_topic!(cluster)
    store = pem(context.client)
    params = Map.merge(trust(ca), file(store))
    options = [servers: Proxy.servers(proxy), subscriptions: [topic], consumer_params: params]
    poller = start_link_supervised!({Poller, [processor: self()] ++ options})
    assert_receive {^poller, :caught_up}

    watch_logs()
    File.cp!(pem(issue(authority("other"), "client")), store)
    Proxy.cut(proxy)
    assert assert_log(poller, :error, ~r/client('s)? certificate/) =~ "still trying"

    Java.produce(cluster, topic, ["after"])
    File.cp!(pem(issue(ca, "client")), store)
    assert_receive {^poller, {:record, %{value: "after"}}}
  end
end
