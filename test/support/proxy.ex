defmodule KafkaClient.Test.Proxy do
  @moduledoc """
  A TCP proxy for faults, with one port for each broker of a cluster.

  A client that starts from `servers/1` stays behind the proxy, because broker addresses in
  responses are replaced by the proxy's. So each test can have its own, even on the shared broker.
  TLS cannot be rewritten: such a listener takes `proxy: true`, and brokers advertise the proxy.

  Every fault and hook takes `broker: id` to apply to one broker only.
  """

  use GenServer, restart: :temporary

  alias KafkaClient.Test.{Cluster, Ports}
  alias KafkaClient.Test.Proxy.{Connection, Frame}

  @doc "Starts a proxy for the `:listener` (default `:plaintext`) of a `:cluster`."
  def start_link(options), do: GenServer.start_link(__MODULE__, options)

  @doc "The addresses to give the client under test."
  def servers(proxy), do: GenServer.call(proxy, :servers)

  @doc "How many connections are open."
  def connections(proxy, options \\ []), do: call(proxy, :connections, options)

  @doc "How many requests of an API, such as `:fetch`, have arrived."
  def count(proxy, api, options \\ []), do: call(proxy, {:count, Frame.api!(api)}, options)

  @doc "Closes the open connections."
  def cut(proxy, options \\ []), do: call(proxy, :cut, options)

  @doc "Refuses new connections until `heal/2`. Open ones go on."
  def refuse(proxy, options \\ []), do: call(proxy, :refuse, options)

  @doc "Stops forwarding until `heal/2`, and loses nothing."
  def stall(proxy, options \\ []), do: call(proxy, {:set, :mode, :stall}, options)

  @doc "Silences for good every connection that is open before `heal/2`, without closing it."
  def blackhole(proxy, options \\ []), do: call(proxy, :blackhole, options)

  @doc "Adds `ms` to each round trip until `heal/2`, without limiting throughput."
  def delay(proxy, ms, options \\ []), do: call(proxy, {:set, :delay, ms}, options)

  @doc "Ends refusal, stall, blackhole and delay. Hooks stay."
  def heal(proxy, options \\ []), do: call(proxy, :heal, options)

  @doc """
  Calls `fun` with each `Frame` of a direction (`:request` or `:response`) and an API (or `:any`),
  at most `:times` times. Returns a reference for `unhook/2`.

  `fun` runs in the connection, so later frames wait for it. It returns one of:

    * `:pass`
    * a changed `Frame`
    * `:drop`
    * `{:delay, ms}`
    * `:cut`, to close the connection instead
    * `{:cut, bytes}`, to close it after that many bytes of the frame
  """
  def hook(proxy, direction, api, fun, options \\ []) when direction in [:request, :response] do
    {times, options} = Keyword.pop(options, :times, :infinity)
    hook = %{ref: make_ref(), direction: direction, api: Frame.api!(api), fun: fun, times: times}
    call(proxy, {:hook, hook}, options)
  end

  @doc "Removes a hook."
  def unhook(proxy, ref), do: GenServer.call(proxy, {:unhook, ref})

  @doc "A hook that sends the caller `{:frame, frame}`."
  def observe(proxy, direction, api, options \\ []) do
    caller = self()

    report = fn frame ->
      send(caller, {:frame, frame})
      :pass
    end

    hook(proxy, direction, api, report, options)
  end

  @doc "A hook that sends the caller `{:held, frame}` and waits for `release/2`. Once, by default."
  def hold(proxy, direction, api, options \\ []) do
    caller = self()

    wait = fn frame ->
      send(caller, {:held, frame})
      receive do: ({:release, action} -> action)
    end

    hook(proxy, direction, api, wait, Keyword.put_new(options, :times, 1))
  end

  @doc "Lets a held frame go on, or applies any other result of a hook to it."
  def release(%Frame{reader: reader}, action \\ :pass) do
    send(reader, {:release, action})
    :ok
  end

  @doc "A hook that closes the connection halfway through a frame. Once, by default."
  def cut_mid_frame(proxy, direction, api, options \\ []) do
    halfway = &{:cut, div(byte_size(&1.bytes), 2)}
    hook(proxy, direction, api, halfway, Keyword.put_new(options, :times, 1))
  end

  @doc "A hook that puts an error code in responses, by `Frame.fail/2`. The broker still acts."
  def fail(proxy, api, code, options \\ []),
    do: hook(proxy, :response, api, &Frame.fail(&1, code), options)

  @doc "A hook that flips a bit wherever `bytes` occur in a Fetch response, which breaks the CRC."
  def corrupt(proxy, <<first, rest::binary>> = bytes, options \\ []) do
    flipped = <<Bitwise.bxor(first, 1), rest::binary>>

    hook(
      proxy,
      :response,
      :fetch,
      &%{&1 | bytes: String.replace(&1.bytes, bytes, flipped)},
      options
    )
  end

  defp call(proxy, request, options) do
    [broker: broker] = Keyword.validate!(options, broker: :all)
    GenServer.call(proxy, {:brokers, broker, request}, :infinity)
  end

  @impl true
  def init(options) do
    Process.flag(:trap_exit, true)
    listener = Cluster.listener(options[:cluster], Keyword.get(options, :listener, :plaintext))
    framed? = listener.protocol in ["PLAINTEXT", "SASL_PLAINTEXT"]
    if not (framed? or listener.proxy), do: raise("a TLS listener needs `proxy: true`")

    routes =
      Map.new(listener.ports, fn {id, target} ->
        port = if listener.proxy, do: listener.advertised[id], else: Ports.reserve()
        {id, %{port: port, target: target, socket: nil, mode: :pass, delay: 0}}
      end)

    addresses =
      for {id, route} <- routes,
          do:
            {<<listener.host::binary, listener.advertised[id]::32>>,
             <<listener.host::binary, route.port::32>>}

    state = %{
      host: listener.host,
      settings: %{proxy: self(), framed?: framed?, addresses: Map.new(addresses)},
      routes: routes,
      connections: %{},
      stalled: [],
      hooks: [],
      counts: %{}
    }

    {:ok, Enum.reduce(Map.keys(routes), state, &listen(&2, &1))}
  end

  @impl true
  def handle_call(:servers, _from, state),
    do:
      {:reply, for({_id, route} <- Enum.sort(state.routes), do: "#{state.host}:#{route.port}"),
       state}

  def handle_call({:unhook, ref}, _from, state),
    do: {:reply, :ok, %{state | hooks: Enum.reject(state.hooks, &(&1.ref == ref))}}

  def handle_call({:brokers, broker, request}, _from, state) do
    ids = if broker == :all, do: Map.keys(state.routes), else: [broker]
    {reply, state} = control(request, ids, state)
    {:reply, reply, state}
  end

  def handle_call({:accepted, id, socket}, {pid, _tag}, state) do
    route = state.routes[id]

    # One that came in just before a refusal would otherwise escape the cut that follows.
    if route.socket == socket do
      accept(state, id)
      connection = %{broker: id, silent?: route.mode == :blackhole}
      {:reply, :ok, put_in(state.connections[pid], connection)}
    else
      {:reply, :refused, state}
    end
  end

  def handle_call({:forward, connection, direction, api}, from, state) do
    {:noreply,
     forward(count_request(state, connection, direction, api), {from, connection, direction, api})}
  end

  # A hook that raises takes the proxy down, and with it the test.
  @impl true
  def handle_info({:EXIT, pid, reason}, state) do
    {connection, state} = pop_in(state.connections[pid])
    if connection && reason != :shutdown, do: {:stop, reason, state}, else: {:noreply, state}
  end

  @impl true
  def terminate(_reason, state), do: control(:cut, Map.keys(state.routes), state)

  defp control(:connections, ids, state), do: {length(connections_to(state, ids)), state}

  defp control({:count, api}, ids, state) do
    counts = for {{id, seen}, n} <- state.counts, id in ids, api in [:any, seen], do: n
    {Enum.sum(counts), state}
  end

  defp control({:hook, hook}, ids, state),
    do: {hook.ref, %{state | hooks: state.hooks ++ [Map.put(hook, :brokers, ids)]}}

  defp control(:cut, ids, state) do
    pids = connections_to(state, ids)
    Enum.each(pids, &Process.exit(&1, :shutdown))
    {:ok, %{state | connections: Map.drop(state.connections, pids)}}
  end

  defp control({:set, key, value}, ids, state),
    do: {:ok, Enum.reduce(ids, state, &put_in(&2.routes[&1][key], value))}

  defp control(:refuse, ids, state) do
    for id <- ids, socket = state.routes[id].socket, do: :gen_tcp.close(socket)
    control({:set, :socket, nil}, ids, state)
  end

  defp control(:blackhole, ids, state) do
    state =
      Enum.reduce(connections_to(state, ids), state, &put_in(&2.connections[&1].silent?, true))

    control({:set, :mode, :blackhole}, ids, state)
  end

  defp control(:heal, ids, state) do
    {:ok, state} = control({:set, :mode, :pass}, ids, state)
    {:ok, state} = control({:set, :delay, 0}, ids, state)
    state = Enum.reduce(ids, state, &listen(&2, &1))
    {:ok, Enum.reduce(state.stalled, %{state | stalled: []}, &forward(&2, &1))}
  end

  defp connections_to(state, ids),
    do: for({pid, %{broker: id}} <- state.connections, id in ids, do: pid)

  defp listen(state, id) do
    case state.routes[id] do
      %{socket: nil, port: port} ->
        options = [ip: :loopback, reuseaddr: true, backlog: 1024] ++ Connection.socket_options()
        {:ok, socket} = :gen_tcp.listen(port, options)
        state = put_in(state.routes[id].socket, socket)
        accept(state, id)
        state

      _listening ->
        state
    end
  end

  defp accept(state, id) do
    %{socket: socket, target: target} = state.routes[id]
    spawn_link(Connection, :accept, [socket, target, Map.put(state.settings, :broker, id)])
  end

  defp count_request(state, connection, :request, api)
       when is_map_key(state.connections, connection) and api != nil do
    key = {state.connections[connection].broker, api}
    %{state | counts: Map.update(state.counts, key, 1, &(&1 + 1))}
  end

  defp count_request(state, _connection, _direction, _api), do: state

  # Tells a connection what to do with what it has read. A stall withholds the answer.
  defp forward(state, {from, connection, direction, api} = question) do
    with %{broker: id, silent?: false} <- state.connections[connection],
         %{mode: :pass, delay: delay} <- state.routes[id] do
      applies? =
        &(api != nil and &1.direction == direction and &1.api in [api, :any] and id in &1.brokers)

      funs = for hook <- state.hooks, applies?.(hook), do: hook.fun
      GenServer.reply(from, {:forward, if(direction == :response, do: delay, else: 0), funs})
      %{state | hooks: Enum.flat_map(state.hooks, &if(applies?.(&1), do: spend(&1), else: [&1]))}
    else
      %{mode: :stall} ->
        %{state | stalled: [question | state.stalled]}

      _silent_or_cut ->
        GenServer.reply(from, :discard)
        state
    end
  end

  defp spend(%{times: :infinity} = hook), do: [hook]
  defp spend(%{times: 1}), do: []
  defp spend(hook), do: [%{hook | times: hook.times - 1}]
end
