defmodule KafkaClient.Test.ProxyTest do
  use KafkaClient.Test.Case, async: true

  setup %{cluster: cluster} do
    proxy = start_proxy!(cluster)
    [proxy: proxy, servers: Proxy.servers(proxy)]
  end

  test "a client stays behind the proxy, and others stay out", context do
    %{cluster: cluster, proxy: proxy, servers: servers} = context
    topic = create_topic!(cluster)
    Java.produce(cluster, topic, ["direct"])
    assert Proxy.count(proxy, :any) == 0

    Proxy.observe(proxy, :response, :produce)
    Java.produce(servers, topic, ["proxied"], properties: %{"client.id" => "writer"})

    assert_receive {:frame,
                    %Frame{api: :produce, broker: 1, client_id: "writer", request: request}}

    assert request.bytes =~ "proxied"
    assert [_, _] = Kcat.read(servers, topic)
    assert Proxy.count(proxy, :fetch) > 0
  end

  test "a corrupted batch fails its checksum", %{cluster: cluster, proxy: proxy} = context do
    topic = create_topic!(cluster)
    Java.produce(cluster, topic, ["marked value"])
    hook = Proxy.corrupt(proxy, "marked value")
    assert_raise RuntimeError, ~r/corrupt/, fn -> Java.read(context.servers, topic) end
    Proxy.unhook(proxy, hook)
    assert [%{value: "marked value"}] = Java.read(context.servers, topic)
  end

  for api <- [:offset_fetch, :offset_commit, :join_group] do
    test "a client reads an injected #{api} error", %{group: group} = context do
      topic = create_topic!(context.cluster)
      Java.produce(context.cluster, topic, ["v"])
      group_authorization_failed = 30
      Proxy.fail(context.proxy, unquote(api), group_authorization_failed)

      assert provoke(unquote(api), context.servers, group, topic) =~ "GroupAuthorization"
    end
  end

  test "a cut closes connections, and a refusal lasts until healed", %{proxy: proxy} do
    socket = connect!(proxy)
    Proxy.refuse(proxy)
    assert connect(proxy) == {:error, :econnrefused}
    assert answered?(socket)

    Proxy.cut(proxy)
    assert_receive {:tcp_closed, ^socket}
    Proxy.heal(proxy)
    assert answered?(connect!(proxy))
  end

  test "a stalled connection recovers, and a blackholed one stays open and silent", %{
    proxy: proxy
  } do
    socket = connect!(proxy)
    Proxy.stall(proxy)
    ask(socket, 1)
    refute_receive _anything
    Proxy.heal(proxy)
    assert_receive {:tcp, ^socket, <<1::32, _::binary>>}

    Proxy.blackhole(proxy)
    Proxy.heal(proxy)
    ask(socket, 2)
    assert answered?(connect!(proxy))
    refute_receive _anything
  end

  test "a delay holds each response back, and does not add up", %{proxy: proxy} do
    socket = connect!(proxy)
    Proxy.delay(proxy, 500)
    # One after another, these would take many times the assertion's timeout.
    for id <- 1..500, do: ask(socket, id)
    refute_receive _anything, 400
    assert_receive {:tcp, ^socket, <<500::32, _::binary>>}
  end

  test "hooks hold, drop and cut frames", %{proxy: proxy} do
    socket = connect!(proxy)
    Proxy.hold(proxy, :request, :api_versions)
    ask(socket, 1)
    ask(socket, 2)
    assert_receive {:held, %Frame{correlation_id: 1} = frame}
    refute_receive _anything
    Proxy.release(frame, :drop)
    assert_receive {:tcp, ^socket, <<id::32, _::binary>> = whole}
    assert id == 2

    Proxy.cut_mid_frame(proxy, :response, :api_versions)
    ask(socket, 3)
    assert_receive {:tcp_closed, ^socket}
    refute_received {:tcp, ^socket, _frame}

    Proxy.cut_mid_frame(proxy, :response, :api_versions)
    {:ok, raw} = connect(proxy, packet: :raw, active: false)
    :ok = :gen_tcp.send(raw, <<10::32, 18::16, 0::16, 4::32, -1::16>>)
    assert {:ok, <<size::32, 4::32>>} = :gen_tcp.recv(raw, 8)
    assert size == byte_size(whole)
    assert :gen_tcp.recv(raw, size - 4) == {:error, :closed}
  end

  defp provoke(:offset_commit, servers, group, topic) do
    assert_raise(RuntimeError, fn ->
      Java.Admin.set_offsets(servers, group, %{{topic, 0} => 1})
    end).message
  end

  defp provoke(_api, servers, group, topic) do
    member = Java.member(servers, group, [topic])
    assert_receive {^member, {:error, text}}
    text
  end

  defp connect(proxy, options \\ [packet: 4]) do
    ["127.0.0.1:" <> port] = Proxy.servers(proxy)
    :gen_tcp.connect({127, 0, 0, 1}, String.to_integer(port), [:binary | options])
  end

  defp connect!(proxy) do
    {:ok, socket} = connect(proxy)
    assert answered?(socket)
    socket
  end

  # ApiVersions v0.
  defp ask(socket, id), do: :ok = :gen_tcp.send(socket, <<18::16, 0::16, id::32, -1::16>>)

  defp answered?(socket) do
    ask(socket, 0)
    assert_receive {:tcp, ^socket, <<0::32, _::binary>>}
  end
end
