defmodule Mix.Tasks.Compile.KafkaNif do
  @moduledoc false
  # Builds the engine with Cargo and installs it as priv/kafka_nif.so in the build path.
  # It lives here because it has to run before anything in lib/ is compiled.

  use Mix.Task.Compiler

  @minimum_rust "1.91.0"

  @impl true
  def run(_args) do
    check_rust!()
    install(build!(), Path.join([Mix.Project.app_path(), "priv", "kafka_nif.so"]))
  end

  defp check_rust! do
    with cargo when is_binary(cargo) <- System.find_executable("cargo"),
         {output, 0} <- System.cmd(cargo, ["--version"]),
         [version] <- Regex.run(~r/\d+\.\d+\.\d+/, output) do
      if Version.compare(version, @minimum_rust) == :lt,
        do: need_rust!("found #{version}. Update it with `rustup update stable`")
    else
      _ -> need_rust!("no working `cargo` is on PATH. Install it from https://rustup.rs")
    end
  end

  defp need_rust!(problem),
    do: Mix.raise("kafka_client needs Rust #{@minimum_rust} or newer to build, but #{problem}")

  # Cargo names the library in its messages, so the user's target directory and triple are honoured.
  defp build! do
    args = ~w(build --release --locked -p kafka_nif --message-format=json-render-diagnostics)

    with {messages, 0} <- System.cmd("cargo", args, cd: __DIR__),
         [_, library] <- Regex.run(~r/"([^"]*libkafka_nif\.(?:so|dylib))"/, messages) do
      library
    else
      _ -> Mix.raise("kafka_client could not build its engine; Cargo's output is above")
    end
  end

  # A running VM may have the old file mapped, so it is replaced and never written to.
  defp install(library, destination) do
    if File.read(destination) == {:ok, File.read!(library)} do
      {:noop, []}
    else
      staged = "#{destination}.#{System.pid()}"
      File.mkdir_p!(Path.dirname(destination))
      File.cp!(library, staged)
      File.rename!(staged, destination)
      {:ok, []}
    end
  end
end

defmodule KafkaClient.MixProject do
  use Mix.Project

  def project do
    [
      app: :kafka_client,
      version: "0.1.0",
      elixir: "~> 1.14",
      description: "A fast and safe Apache Kafka client with a Rust engine",
      compilers: [:kafka_nif | Mix.compilers()],
      elixirc_paths: elixirc_paths(Mix.env()),
      # Tests and benchmarks use peers from ERL_LIBS that are no dependencies.
      prune_code_paths: Mix.env() != :test,
      test_ignore_filters: [&String.starts_with?(&1, "test/chaos/")],
      deps: deps(),
      package: package(),
      docs: &docs/0
    ]
  end

  def application do
    [
      mod: {KafkaClient.Application, []},
      extra_applications: [:logger | applications_without_hex()]
    ]
  end

  defp elixirc_paths(:test), do: ["lib", "test/support", "test/chaos"]
  defp elixirc_paths(_env), do: ["lib"]

  # Mix refuses every Hex dependency, even an optional one, when Hex is not installed.
  defp hex?, do: Code.ensure_loaded?(Hex)

  defp deps do
    if hex?() do
      [
        {:telemetry, "~> 1.0"},
        {:gen_stage, "~> 1.0", optional: true},
        {:broadway, "~> 1.0", optional: true},
        {:credo, "~> 1.7", only: :dev, runtime: false},
        {:ex_doc, "~> 0.34", only: :dev, runtime: false}
      ]
    else
      []
    end
  end

  # Without Hex, these are picked up from ERL_LIBS when they are there.
  defp applications_without_hex do
    if hex?(), do: [], else: [telemetry: :optional, gen_stage: :optional, broadway: :optional]
  end

  defp package do
    [
      licenses: ["MIT"],
      links: %{},
      files: ~w(lib mix.exs native/*/src native/*/Cargo.toml Cargo.toml Cargo.lock
                README.md CHANGELOG.md LICENSE docs),
      # Rust's unit tests lie among its sources.
      exclude_patterns: [~r"^native/.*/test(s|ing)\b"]
    ]
  end

  # The README's table gives the order of the pages.
  defp docs do
    pages =
      for [_, page] <- Regex.scan(~r/^\| \[.+?\]\((.+?)\)/m, File.read!("README.md")), do: page

    [
      main: "readme",
      extras: ["README.md"] ++ pages ++ ["CHANGELOG.md"],
      assets: %{"docs/assets" => "assets"}
    ]
  end
end
