defmodule KafkaClient.Test.Cluster do
  @moduledoc """
  Real Apache Kafka on loopback. Brokers are numbered from 1, and `test/README.md` has the options.

  The process owns the JVMs, ports and files, and they end with it.
  """

  use GenServer, restart: :temporary, shutdown: 30_000

  alias KafkaClient.Test.{Cache, OsProcess, Wait}
  alias KafkaClient.Test.Cluster.{Distribution, Layout}

  @patience 120_000

  @doc "Starts a cluster, and returns once every broker knows all the others."
  def start_link(options \\ []), do: GenServer.start_link(__MODULE__, options)

  @doc "The one broker that a whole run shares, started on first use. Never stop or freeze it."
  def shared do
    # A busy machine must not get it fenced.
    options = [properties: %{"broker.session.timeout.ms" => 60_000}]

    case GenServer.start(__MODULE__, options, name: __MODULE__) do
      {:ok, cluster} -> cluster
      {:error, {:already_started, cluster}} -> cluster
      {:error, reason} -> exit(reason)
    end
  end

  @doc "Kills every node."
  def stop(cluster), do: GenServer.stop(cluster)

  @doc "The `\"host:port\"` of each broker on a listener. A list of them stands for itself."
  def servers(cluster, name \\ :plaintext)
  def servers(servers, _name) when is_list(servers), do: servers

  def servers(cluster, name) do
    listener = listener(cluster, name)
    for {_id, port} <- Enum.sort(listener.advertised), do: "#{listener.host}:#{port}"
  end

  @doc "A listener's `:protocol` and `:host`, and its bound `:ports` and `:advertised` ports by broker."
  def listener(cluster, name), do: Map.fetch!(layout(cluster).listeners, name)

  @doc "The broker ids."
  def brokers(cluster), do: layout(cluster).brokers

  @doc "Whether a broker's OS process exists."
  def running?(cluster, id), do: is_map_key(call(cluster, :running), id)

  @doc "The id of a running broker's OS process."
  def os_pid(cluster, id \\ 1), do: Map.fetch!(call(cluster, :running), id).os_pid

  @doc "What a node has logged. `KAFKA_LOG=info` makes it say more."
  def log(cluster, id \\ 1), do: File.read!(Layout.path(layout(cluster), id, "log"))

  @doc "Where a broker keeps its partitions."
  def data_directory(cluster, id \\ 1), do: Layout.path(layout(cluster), id, "data")

  @doc "Shuts a broker down in order, handing over its partitions, and waits for its exit."
  def stop_broker(cluster, id \\ 1), do: end_broker(cluster, id, "TERM")

  @doc "Kills a broker with SIGKILL, and waits for its exit."
  def kill_broker(cluster, id \\ 1), do: end_broker(cluster, id, "KILL")

  @doc "Starts a stopped broker on its old ports and data, and waits until it serves."
  def start_broker(cluster, id \\ 1) do
    :ok = call(cluster, {:launch, id})
    layout = layout(cluster)

    # A killed broker exits on start until ZooKeeper has ended its last session.
    alive? = fn ->
      running?(cluster, id) or (layout.zookeeper? and call(cluster, {:launch, id}))
    end

    await_brokers(layout, id, [id], alive?)
  end

  @doc "`stop_broker/2`, then `start_broker/2`."
  def restart_broker(cluster, id \\ 1) do
    stop_broker(cluster, id)
    start_broker(cluster, id)
  end

  @doc "Suspends a broker with SIGSTOP. Its sockets stay open and silent."
  def freeze_broker(cluster, id \\ 1), do: :ok = call(cluster, {:signal, id, "STOP"})

  @doc "Resumes a frozen broker."
  def thaw_broker(cluster, id \\ 1), do: :ok = call(cluster, {:signal, id, "CONT"})

  @doc "Downloads a version and archives its classes, which makes every later start cheaper."
  def prepare(version \\ Distribution.version()) do
    Cache.fetch(Distribution.class_archive(version), fn archive ->
      IO.puts(:stderr, "Preparing Apache Kafka #{version} for quick starts (once)")

      {:ok, cluster} =
        start_link(version: version, jvm_args: ["-XX:ArchiveClassesAtExit=#{archive}"])

      stop_broker(cluster)
      stop(cluster)
    end)
  end

  @impl true
  def init(options) do
    Process.flag(:trap_exit, true)
    layout = Layout.new(options)
    Layout.write(layout)
    state = Enum.reduce(Layout.nodes(layout), %{layout: layout, running: %{}}, &launch(&2, &1))

    for id <- layout.brokers do
      await_brokers(layout, id, layout.brokers, fn -> all_alive?(state) end)
    end

    {:ok, state}
  end

  @impl true
  def handle_call(field, _from, state) when field in [:layout, :running],
    do: {:reply, Map.fetch!(state, field), state}

  def handle_call({:launch, id}, _from, state) when is_map_key(state.running, id),
    do: {:reply, {:error, :already_running}, state}

  def handle_call({:launch, id}, _from, state), do: {:reply, :ok, launch(state, id)}

  def handle_call({:signal, id, signal}, _from, state) do
    case state.running do
      %{^id => process} -> {:reply, OsProcess.signal(process, signal), state}
      _ -> {:reply, {:error, :not_running}, state}
    end
  end

  @impl true
  def handle_info({port, {:exit_status, _status}}, state) do
    running = Map.reject(state.running, fn {_id, process} -> process.port == port end)
    {:noreply, %{state | running: running}}
  end

  def handle_info({:EXIT, _from, _reason}, state), do: {:noreply, state}

  @impl true
  def terminate(_reason, state) do
    for {_id, process} <- state.running, do: OsProcess.signal(process, "KILL")
    for {_id, process} <- state.running, do: OsProcess.await(process, @patience)
  end

  defp layout(cluster), do: call(cluster, :layout)
  defp call(cluster, request), do: GenServer.call(cluster, request, :infinity)

  defp launch(%{layout: layout} = state, id) do
    java = [OsProcess.executable!("java") | Layout.java_args(layout, id)]
    # Descriptor 4 keeps the port's pipe open, so that the port lives as long as the JVM.
    logged = ["-c", ~S(exec "$@" 4>&1 >>"$0" 2>&1), Layout.path(layout, id, "log") | java]
    put_in(state.running[id], OsProcess.open("sh", logged))
  end

  defp all_alive?(state), do: Enum.all?(Map.values(state.running), &Port.info(&1.port))

  defp end_broker(cluster, id, signal) do
    :ok = call(cluster, {:signal, id, signal})
    Wait.eventually(fn -> not running?(cluster, id) end, @patience)
    :ok
  end

  defp await_brokers(layout, id, expected, alive?) do
    ports = layout.listeners.plaintext.ports

    serving? = fn ->
      alive?.() || raise "a node exited"
      metadata = metadata(ports[id])
      Enum.all?(expected, &String.contains?(metadata, <<"127.0.0.1", ports[&1]::32>>))
    end

    Wait.eventually(serving?, @patience)
    :ok
  rescue
    error ->
      logs = for node <- Layout.nodes(layout), do: File.read!(Layout.path(layout, node, "log"))
      message = "broker #{id} did not start: #{Exception.message(error)}\n#{logs}"
      reraise message, __STACKTRACE__
  end

  # The bytes of a Metadata v4 response for no topics, or none if the broker does not answer.
  defp metadata(port) do
    with {:ok, socket} <-
           :gen_tcp.connect({127, 0, 0, 1}, port, [:binary, packet: 4, active: false]) do
      :gen_tcp.send(socket, <<3::16, 4::16, 0::32, -1::16, 0::32, 0>>)
      response = :gen_tcp.recv(socket, 0, 2000)
      :gen_tcp.close(socket)
      response
    end
    |> case do
      {:ok, bytes} -> bytes
      {:error, _reason} -> ""
    end
  end
end
