defmodule KafkaClient.Producer.VmTest do
  # Each of these has VMs of its own, to count all that one holds or to join two.
  use KafkaClient.Test.Case, async: true

  alias KafkaClient.Test.OsProcess

  test "clients that come and go leave nothing behind, and the VM halts with some open", ctx do
    topic = create_topic!(ctx.cluster)

    script =
      quote do
        alias KafkaClient.{Consumer.Poller, Producer, Test.Resources, Test.Wait}
        {servers, topic} = unquote({ctx.servers, topic})
        record = %{topic: topic, value: "v"}
        {:ok, producer} = Producer.start_link(servers: servers)
        [{:ok, _record}] = Enum.to_list(Producer.sync_send(producer, [record], 60_000))

        cycle = fn n, stale ->
          options = [servers: servers, subscriptions: [topic], processor: self()]
          {:ok, poller} = Poller.start_link(options)
          {:ok, other} = Producer.start_link(servers: servers)

          for each <- [producer, other],
              do: :ok = Producer.send(each, record, on_completion: & &1)

          received = receive do: ({^poller, {:record, received}} -> received)

          for client <- [poller, other] do
            Process.unlink(client)
            if rem(n, 2) == 0, do: GenServer.stop(client), else: Process.exit(client, :kill)
          end

          Stream.repeatedly(fn -> receive do: (_ -> true), after: (0 -> false) end)
          |> Enum.find(&(not &1))

          :erlang.garbage_collect()
          :ok = Poller.ack(stale)
          Enum.take([received | stale], 10)
        end

        stale = Enum.reduce(1..20, [], cycle)
        before = Resources.sample()
        Enum.reduce(1..500, stale, cycle)

        Wait.eventually(fn ->
          now = Resources.sample()

          ExUnit.Assertions.assert(
            now.sockets <= before.sockets and now.threads <= before.threads
          )

          ExUnit.Assertions.assert(now.memory < before.memory + 32_000_000)
        end)

        for _ <- 1..10_000, do: Producer.send(producer, record, on_completion: & &1)
        IO.puts("halting")
        System.halt(0)
      end

    assert run(script) =~ "halting"
  end

  test "a producer on another node takes sends", ctx do
    topic = create_topic!(ctx.cluster)
    shared = ~w(-start_epmd false -erl_epmd_port #{Ports.reserve()} -setcookie #{topic})
    host = start_node(:host, shared ++ ~w(-kernel inet_dist_use_interface {127,0,0,1}))
    guest = start_node(:guest, shared ++ ~w(-dist_listen false))

    start = quote do: KafkaClient.Producer.start_link(servers: unquote(ctx.servers), name: :there)
    evaluate(host, quote(do: Process.unlink(elem(unquote(start), 1))))

    sends =
      quote do
        {server, record, caller} = {{:there, :"host@127.0.0.1"}, %{topic: unquote(topic)}, self()}
        :ok = KafkaClient.Producer.send(server, record, on_completion: &send(caller, &1))
        first = receive do: ({:ok, 0, offset, _timestamp} -> offset)
        {first, Enum.to_list(KafkaClient.Producer.sync_send(server, [record], 60_000))}
      end

    assert {0, [{:ok, %{offset: 1}}]} = evaluate(guest, sends)
  end

  defp start_node(name, args) do
    args = Enum.map(args, &to_charlist/1)
    options = %{name: name, host: ~c"127.0.0.1", longnames: true, connection: :standard_io}
    {:ok, peer, _node} = :peer.start_link(Map.merge(options, %{args: args, wait_boot: 60_000}))
    :ok = :peer.call(peer, :code, :add_paths, [:code.get_path()], 60_000)
    {:ok, _started} = :peer.call(peer, :application, :ensure_all_started, [:kafka_client], 60_000)
    peer
  end

  defp evaluate(peer, code), do: elem(:peer.call(peer, Code, :eval_quoted, [code], 60_000), 0)

  # Compiled as a module, because a function from `eval` carries its whole source with it.
  defp run(body) do
    module =
      quote do
        defmodule Script do
          require ExUnit.Assertions
          def run, do: unquote(body)
        end

        {:ok, _started} = Application.ensure_all_started(:kafka_client)
        Script.run()
      end

    path = Application.app_dir(:kafka_client, "ebin")
    OsProcess.run!("elixir", ["-pa", path, "-e", Macro.to_string(module)], 200_000)
  end
end
