defmodule KafkaClient.Consumer.LifecycleTest do
  use KafkaClient.Test.Case, async: true

  import ExUnit.CaptureLog
  import KafkaClient.Test.Consuming

  alias KafkaClient.Consumer
  alias KafkaClient.Consumer.Poller

  describe "options" do
    test "a wrong one raises in the caller, naming it and what is allowed", context do
      good = [processor: self(), servers: context.servers, subscriptions: ["orders"]]

      for {wrong, message} <- [
            {[groupid: "a"], ~r/unknown option :groupid.*:group_id/},
            {[processor: nil], ~r/:processor option is required/},
            {[processor: "me"], ~r/:processor option must be a pid/},
            {[servers: nil], ~r/:servers/},
            {[servers: []], ~r/:servers must be a list of "host:port"/},
            {[servers: ["localhost:port"]], ~r/host:port/},
            {[subscriptions: nil], ~r/:subscriptions option is required/},
            {[subscriptions: "orders"], ~r/:subscriptions must be a list/},
            {[subscriptions: [:orders]], ~r/:subscriptions must be a topic/},
            {[subscriptions: ["no spaces"]], ~r/a topic must be .*"no spaces"/},
            {[subscriptions: [{"orders", -1}]], ~r/a partition number must be/},
            {[subscriptions: [{"orders", 0, :first}]], ~r/a position must be .*:earliest/},
            {[subscriptions: [{"orders", 0, 2 ** 63}]], ~r/a position must be/},
            {[subscriptions: [~r/(?<=a)b/]], ~r/RE2/},
            {[group_id: 7], ~r/:group_id must be a string/},
            {[delivery: :all], ~r/:delivery option must be :records or :batches/},
            {[commit_interval: 0], ~r/:commit_interval option must be milliseconds/},
            {[poll_duration: 1.5], ~r/:poll_duration option must be milliseconds/},
            {[drain: -1], ~r/:drain option must be milliseconds/},
            {[max_unacked_records: 0], ~r/:max_unacked_records option must be an integer/},
            {[max_buffered_bytes: 2 ** 70], ~r/:max_buffered_bytes option must be an integer/},
            {[consumer_params: %{"auto.offset.reset" => "x"}], ~r/auto.offset.reset.*earliest/}
          ] do
        assert_raise ArgumentError, message, fn ->
          Poller.start_link(Keyword.merge(good, wrong))
        end
      end
    end

    test "the consumer and the stream check theirs", %{servers: servers} do
      common = [servers: servers, subscriptions: []]
      handler = [handler: &Function.identity/1] ++ common

      for {start, options, message} <- [
            {&Consumer.start_link/1, common, ~r/:handler option is required/},
            {&Consumer.start_link/1, [handler: &max/2] ++ common, ~r/a function of arity 1/},
            {&Consumer.start_link/1, [max_batch_size: 0] ++ handler, ~r/:max_batch_size/},
            {&Consumer.start_link/1, [on_error: :stop] ++ handler, ~r/:retry or :skip/},
            {&Consumer.start_link/1, [processor: self()] ++ handler,
             ~r/unknown option :processor/},
            {&Consumer.Stream.new/1, [processor: self()] ++ common, ~r/unknown option :processor/}
          ] do
        assert_raise ArgumentError, message, fn -> start.(options) end
      end
    end

    test "the extremes and text forms of the options work", %{cluster: cluster} = context do
      topic = seeded_topic!(cluster, 10)
      sizes = [:max_unacked_records, :max_unacked_bytes, :max_buffered_bytes]
      times = [:commit_interval, :poll_duration, :drain, :stuck_after]
      fetching = ~w(fetch.max.bytes max.partition.fetch.bytes fetch.min.bytes fetch.max.wait.ms)

      for {size, time, param} <- [{1, 1, 0}, {2 ** 48, 2 ** 32 - 1, 1}, {" 100 ", "100", "100"}] do
        options = Enum.map(sizes, &{&1, size}) ++ Enum.map(times, &{&1, time})
        options = [params: Map.new(fetching, &{&1, param})] ++ options
        poller = start_poller!([" #{hd(context.servers)}\r\n"], ["#{topic}\r\n"], options)
        assert offsets(consume_all(poller)) == Enum.to_list(0..9)
        Poller.stop(poller)
      end
    end

    test "params that cannot be overridden get a warning and no effect", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 1)

      params = %{
        "bootstrap.servers" => "127.0.0.1:#{Ports.reserve()}",
        "group.id" => "sneaked",
        "enable.auto.commit" => true,
        "value.deserializer" => "org.apache.kafka.common.serialization.StringDeserializer"
      }

      {poller, log} = with_log(fn -> start_poller!(cluster, [topic], params: params) end)
      for key <- Map.keys(params), do: assert(log =~ key)
      assert length(consume_all(poller)) == 1
    end
  end

  describe "the process" do
    test "has a child spec that waits without limit" do
      for module <- [Poller, Consumer] do
        assert %{id: ^module, shutdown: :infinity} = module.child_spec([])
      end
    end

    test "takes a name, and stop/2 says when there is none", %{cluster: cluster, test: name} do
      for {start, module, options} <- [
            {&start_poller!/3, Poller, []},
            {&start_consumer!/3, Consumer, [handler: &Function.identity/1]}
          ] do
        pid = start.(cluster, [], [name: name] ++ options)
        assert Process.whereis(name) == pid
        assert Poller.stats(name) == %{}
        assert module.stop(name) == :ok
        assert module.stop(name) == {:error, :not_found}
        assert module.stop(pid) == {:error, :not_found}
      end
    end

    test "stops with its processor's reason", %{cluster: cluster} do
      for reason <- [:normal, {:shutdown, :done}, :crashed] do
        processor = spawn(fn -> receive do: (:exit -> exit(reason)) end)
        monitor = cluster |> start_poller!([], processor: processor) |> Process.monitor()
        send(processor, :exit)
        assert_receive {:DOWN, ^monitor, :process, _, ^reason}
      end
    end

    test "closes its connections however it ends", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 1)
      {proxy, servers} = proxied(cluster)

      for stop <- [&Poller.stop/1, &Process.exit(&1, :kill), &Process.exit(&1, :shutdown)] do
        poller = start_poller!(servers, [topic])
        consume_all(poller)
        assert Proxy.connections(proxy) > 0
        stop.(poller)
        eventually(fn -> Proxy.connections(proxy) == 0 end)
      end
    end

    test "stops in time when the brokers are silent", %{cluster: cluster} do
      topic = seeded_topic!(cluster, 1)
      {proxy, servers} = proxied(cluster)
      reading = start_poller!(servers, [topic])
      consume_all(reading)
      Proxy.blackhole(proxy)
      connecting = start_poller!(servers, [topic])

      for poller <- [reading, connecting], do: assert(Poller.stop(poller, 5000) == :ok)
    end
  end
end
