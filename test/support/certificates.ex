defmodule KafkaClient.Test.Certificates do
  @moduledoc """
  Certificates and stores, made by OpenSSL and keytool. The files last as long as the caller.

  A certificate is a map of the paths `:key`, `:certificate` and `:chain` (with its issuers, short
  of the root).
  """

  alias KafkaClient.Test.OsProcess

  @keys %{
    ec: ~w(-algorithm EC -pkeyopt ec_paramgen_curve:P-256),
    p384: ~w(-algorithm EC -pkeyopt ec_paramgen_curve:P-384),
    p521: ~w(-algorithm EC -pkeyopt ec_paramgen_curve:P-521),
    ed25519: ~w(-algorithm ED25519),
    rsa: ~w(-algorithm RSA -pkeyopt rsa_keygen_bits:2048)
  }

  @doc "A CA. It takes the options of `issue/3`, and `:issuer` to make it an intermediate."
  def authority(name, options \\ []) do
    {issuer, options} = Keyword.pop(options, :issuer)
    extensions = ["basicConstraints=critical,CA:TRUE" | Keyword.get(options, :extensions, [])]
    issue(issuer, name, Keyword.put(options, :extensions, extensions))
  end

  @doc """
  A certificate for the common name, self-signed if `issuer` is `nil`.

  Options: `:key` (`:ec`, `:p384`, `:p521`, `:ed25519` or `:rsa`), `:days` (0 expires at once) and
  `:extensions`. With none of those, OpenSSL before 3.2 makes an X.509 v1 certificate.
  """
  def issue(issuer, name, options \\ []) do
    defaults = [key: :ec, days: 30, extensions: ["basicConstraints=CA:FALSE"]]
    options = Keyword.validate!(options, defaults)
    directory = if issuer, do: issuer.directory, else: OsProcess.scratch_directory()

    made =
      Map.new([:key, :certificate, :chain], &{&1, path(%{directory: directory}, "#{&1}.pem")})

    made = Map.merge(made, %{directory: directory, root?: issuer == nil})
    request = path(made, "csr")

    signer =
      if issuer,
        do: ["-CA", issuer.certificate, "-CAkey", issuer.key],
        else: ["-signkey", made.key]

    extensions =
      if options[:extensions] == [],
        do: [],
        else: ["-extfile", write(made, Enum.join(options[:extensions], "\n"))]

    openssl(["genpkey", "-out", made.key | @keys[options[:key]]])
    openssl(["req", "-new", "-key", made.key, "-subj", "/CN=#{name}", "-out", request])

    openssl(
      ~w(x509 -req -days #{options[:days]} -set_serial #{System.unique_integer([:positive])}) ++
        ["-in", request, "-out", made.certificate] ++ signer ++ extensions
    )

    issuers = if issuer && not issuer.root?, do: File.read!(issuer.chain), else: ""
    File.write!(made.chain, File.read!(made.certificate) <> issuers)
    made
  end

  @doc "The key and the chain in one PEM file."
  def pem(made), do: write(made, File.read!(made.key) <> File.read!(made.chain))

  @doc "The key as PEM text, after an OpenSSL command such as `~w(pkcs8 -topk8)`."
  def convert_key(made, arguments), do: openssl(arguments ++ ["-in", made.key, "-out"], made)

  @doc "A PKCS#12 file by OpenSSL."
  def pkcs12(made, password, arguments \\ []) do
    store = path(made, "p12")
    files = ["-inkey", made.key, "-in", made.chain, "-out", store]
    openssl(["pkcs12", "-export", "-passout", "pass:#{password}"] ++ files ++ arguments)
    store
  end

  @doc "A trust store by keytool, of the type `\"JKS\"` or `\"PKCS12\"`."
  def trust_store(ca, type, password) do
    store = path(ca, "jks")

    keytool(
      store,
      password,
      ~w(-importcert -noprompt -storetype #{type} -file) ++ [ca.certificate]
    )

    store
  end

  @doc "A key store whose key keytool makes. `arguments` go to `-genkeypair`."
  def key_store(ca, name, password, key_password, arguments) do
    [store, request, reply] = Enum.map(~w(jks csr pem), &path(ca, &1))
    entry = ["-alias", "client", "-keypass", key_password]
    keytool(store, password, ["-genkeypair", "-dname", "CN=#{name}"] ++ entry ++ arguments)
    keytool(store, password, ["-certreq", "-file", request | entry])
    signer = ["-CA", ca.certificate, "-CAkey", ca.key, "-set_serial", "1"]
    openssl(["x509", "-req", "-in", request, "-out", reply | signer])
    File.write!(reply, File.read!(ca.certificate), [:append])
    keytool(store, password, ["-importcert", "-noprompt", "-file", reply | entry])
    store
  end

  @doc "Writes a new file beside a certificate's own, and returns its path."
  def write(made, contents), do: tap(path(made, "txt"), &File.write!(&1, contents))

  defp path(made, suffix),
    do: Path.join(made.directory, "#{System.unique_integer([:positive])}.#{suffix}")

  defp openssl(arguments, made) do
    output = path(made, "pem")
    openssl(arguments ++ [output])
    File.read!(output)
  end

  defp openssl(arguments), do: run("openssl", arguments)

  defp keytool(store, password, arguments) do
    quick = ~w(-J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC)
    run("keytool", quick ++ arguments ++ ["-keystore", store, "-storepass", password])
  end

  defp run(tool, arguments) do
    options = [stderr_to_stdout: true, env: [{"LC_ALL", "C.UTF-8"}]]
    {output, status} = System.cmd(OsProcess.executable!(tool), arguments, options)
    if status != 0, do: raise("#{tool} #{Enum.join(arguments, " ")} failed: #{output}")
  end
end
