defmodule KafkaClient.Test.Secured do
  @moduledoc "Secured listeners for `KafkaClient.Test.Cluster`, and the params that reach them."

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.{Certificates, Cluster}
  alias KafkaClient.Test.Cluster.Distribution

  @modules "org.apache.kafka.common.security"

  @doc "The password of every PLAIN user. It has what JAAS and SCRAM must quote or leave alone."
  def password, do: ~S(hunter2 "é\,=;)

  @doc "A broker's certificate for loopback, by the options of `Certificates.issue/3`."
  def broker_certificate(ca, options \\ []) do
    names = ["subjectAltName=DNS:localhost,IP:127.0.0.1"]
    Certificates.issue(ca, "broker", Keyword.put_new(options, :extensions, names))
  end

  @doc """
  A TLS listener that shows `certificate`. With `client_ca:` it needs a client certificate from
  that CA. Other options are the listener's own.
  """
  def tls_listener(certificate, options \\ []) do
    {client_ca, options} = Keyword.pop(options, :client_ca)

    own = %{
      "ssl.keystore.type" => "PKCS12",
      "ssl.keystore.password" => "broker",
      "ssl.key.password" => "broker"
    }

    own = Map.put(own, "ssl.keystore.location", Certificates.pkcs12(certificate, "broker"))
    mutual = if client_ca, do: Map.put(trust(client_ca), "ssl.client.auth", "required"), else: %{}
    listener(options, "SSL", own |> Map.merge(mutual) |> Map.delete("security.protocol"))
  end

  @doc """
  Adds every mechanism to a listener's options. PLAIN has the users ann and bob, SCRAM's come from
  `Java.Admin.put_scram_user/3`, and OAUTHBEARER takes those of `token/2`.
  """
  def sasl_listener(options \\ []) do
    # Once for JAAS and once for the properties file, which is not read as UTF-8.
    quoted =
      password() |> inspect() |> String.replace("\\", "\\\\") |> String.replace("é", "\\u00e9")

    scram = "#{@modules}.scram.ScramLoginModule required;"

    {protocol, options} = Keyword.pop(options, :protocol, "PLAINTEXT")

    listener(options, "SASL_" <> protocol, %{
      "sasl.enabled.mechanisms" => "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
      "plain.sasl.jaas.config" =>
        "#{@modules}.plain.PlainLoginModule required user_ann=#{quoted} user_bob=#{quoted};",
      "scram-sha-256.sasl.jaas.config" => scram,
      "scram-sha-512.sasl.jaas.config" => scram,
      "oauthbearer.sasl.jaas.config" =>
        ~s(#{@modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="x";)
    })
  end

  @doc "Broker properties that allow everything to these principals, and to others what ACLs do."
  def authorizer(super_users) do
    class =
      if Version.match?(Distribution.version(), "< 3.0.0"),
        do: "kafka.security.authorizer.AclAuthorizer",
        else: "org.apache.kafka.metadata.authorizer.StandardAuthorizer"

    users = Enum.map_join(["ANONYMOUS" | super_users], ";", &"User:#{&1}")
    %{"authorizer.class.name" => class, "super.users" => users}
  end

  @doc "Params, for our client or Java's, that turn TLS on and trust this CA."
  def trust(ca) do
    %{
      "security.protocol" => "SSL",
      "ssl.truststore.type" => "PEM",
      "ssl.truststore.location" => ca.certificate
    }
  end

  @doc "Params for a login without TLS."
  def login(mechanism, user, password \\ password()) do
    %{
      "security.protocol" => "SASL_PLAINTEXT",
      "sasl.mechanism" => mechanism,
      "sasl.username" => user,
      "sasl.password" => password
    }
  end

  @doc "What a token provider returns: an unsigned JWT that lasts this many milliseconds."
  def token(user, life \\ 600_000) do
    now = System.os_time(:millisecond)
    claims = ~s({"sub":"#{user}","iat":#{div(now, 1000) - 60},"exp":#{(now + life) / 1000}})

    [header, claims] =
      Enum.map([~s({"alg":"none"}), claims], &Base.url_encode64(&1, padding: false))

    {:ok, "#{header}.#{claims}.", now + life}
  end

  @doc "Reads a topic's first record through a listener: `{:ok, value}`, or the poller's exit reason."
  def read_first(%{cluster: cluster, seeded: topic}, listener, params) do
    options = [
      servers: Cluster.servers(cluster, listener),
      subscriptions: [topic],
      consumer_params: params
    ]

    reading = fn ->
      Process.flag(:trap_exit, true)
      {:ok, poller} = Poller.start_link([processor: self()] ++ options)

      receive do
        {^poller, {:record, record}} -> {:ok, record.value}
        {:EXIT, ^poller, reason} -> reason
      end
    end

    reading |> Task.async() |> Task.await(30_000)
  end

  defp listener(options, protocol, properties) do
    properties = Map.merge(properties, Keyword.get(options, :properties, %{}))
    Keyword.merge(options, protocol: protocol, properties: properties)
  end
end
