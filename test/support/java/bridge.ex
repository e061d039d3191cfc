defmodule KafkaClient.Test.Java.Bridge do
  @moduledoc """
  The one JVM that runs the Java client, started on first use. Calls run concurrently, and
  travel as Erlang terms. The JVM halts when its standard input closes.
  """

  use GenServer

  alias KafkaClient.Test.{Cache, Cluster, OsProcess}
  alias KafkaClient.Test.Cluster.{Distribution, Layout}

  @quick %{
    "enable.metrics.push" => false,
    "reconnect.backoff.max.ms" => 200,
    "retry.backoff.max.ms" => 200,
    "retry.backoff.ms" => 20
  }

  @doc "Starts the JVM unless it runs. With the profile `:bench`, it seeds faster but starts slower."
  def start(profile \\ :test), do: GenServer.start(__MODULE__, profile, name: __MODULE__)

  @doc "Runs an operation of `Bridge.java`."
  def call(operation, arguments), do: request({:call, operation, Map.new(arguments)})

  @doc "Runs an operation that opens a client, and returns its handle. It closes when the caller ends."
  def open(operation, arguments) do
    handle = {:java, System.unique_integer([:positive])}
    request({:own, handle})
    call(operation, [handle: handle] ++ arguments)
    handle
  end

  @doc "Checks `options` against `allowed`, and turns the target and `:properties` into client settings."
  def arguments(target, options, allowed, defaults \\ %{}) do
    options = Keyword.validate!(options, [properties: %{}] ++ allowed)

    layers = [
      @quick,
      defaults,
      %{"bootstrap.servers" => Enum.join(Cluster.servers(target), ",")},
      options[:properties]
    ]

    Keyword.put(options, :properties, strings(Enum.concat(layers)))
  end

  @doc "Turns settings into a map of strings, without those that are `nil`."
  def strings(settings),
    do:
      for({key, value} <- Map.new(settings), value != nil, into: %{}, do: {"#{key}", "#{value}"})

  @doc "The class path, compiled on first use."
  def class_path do
    jars = Distribution.class_path(Distribution.newest())
    sources = Path.wildcard(Path.join(__DIR__, "*.java"))
    digest = [jars | Enum.map(sources, &File.read!/1)] |> :erlang.md5() |> Base.encode16()
    javac = ~w(-proc:none -Xlint:all,-path,-classfile -Werror -cp) ++ [jars | sources]
    Cache.fetch("java/#{digest}", &OsProcess.run!("javac", ["-d", &1 | javac])) <> ":" <> jars
  end

  defp request(request) do
    unless Process.whereis(__MODULE__), do: start()

    case GenServer.call(__MODULE__, request, :infinity) do
      {:ok, result} -> result
      {:error, exception} -> raise "the Java client failed: #{exception}"
    end
  end

  @impl true
  def init(profile) do
    args =
      Layout.jvm_profile(profile) ++
        ~w(-Xmx2g) ++
        ~w(-Xlog:disable -XX:+DisplayVMOutputToStderr) ++
        ["-Djava.io.tmpdir=#{OsProcess.scratch_directory()}"] ++
        ["-Dorg.slf4j.simpleLogger.defaultLogLevel=#{System.get_env("KAFKA_LOG", "off")}"] ++
        ["-cp", class_path(), "Bridge"]

    java = {:spawn_executable, OsProcess.executable!("java")}
    port = Port.open(java, [:binary, :exit_status, packet: 4, args: args])
    {:ok, %{port: port, callers: %{}, owners: %{}}}
  end

  @impl true
  def handle_call({:call, operation, arguments}, from, state),
    do: {:noreply, put_in(state.callers[command(state, operation, arguments)], from)}

  def handle_call({:own, handle}, {owner, _tag}, state) do
    :erlang.monitor(:process, owner, tag: {:owner_down, handle})
    {:reply, {:ok, handle}, put_in(state.owners[handle], owner)}
  end

  @impl true
  def handle_info({_port, {:data, data}}, state) do
    case :erlang.binary_to_term(data) do
      {:reply, id, result} ->
        {caller, state} = pop_in(state.callers[id])
        if caller, do: GenServer.reply(caller, result)
        {:noreply, state}

      {:event, handle, event} ->
        if owner = state.owners[handle], do: send(owner, {handle, event})
        {:noreply, state}
    end
  end

  def handle_info({{:owner_down, handle}, _monitor, :process, _owner, _reason}, state) do
    command(state, :close, %{handle: handle})
    {:noreply, %{state | owners: Map.delete(state.owners, handle)}}
  end

  def handle_info({_port, {:exit_status, status}}, state),
    do: {:stop, {:jvm_exited, status}, state}

  defp command(state, operation, arguments) do
    id = System.unique_integer([:positive])
    request = Map.merge(arguments, %{id: id, operation: operation})
    Port.command(state.port, :erlang.term_to_binary(request, minor_version: 2))
    id
  end
end
