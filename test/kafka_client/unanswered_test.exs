defmodule KafkaClient.UnansweredTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.Test.Producing

  @hasty %{"request.timeout.ms" => 300, "fetch.max.wait.ms" => 10}

  setup %{cluster: cluster} do
    watch_logs()
    {proxy, [address]} = proxied(cluster)
    [proxy: proxy, address: address, topic: seeded_topic!(cluster, 1)]
  end

  test "a broker that accepts connections and says nothing is logged once", context do
    %{proxy: proxy, address: address} = context
    silence = Proxy.hook(proxy, :request, :any, fn _frame -> :drop end)
    params = %{"socket.connection.setup.timeout.ms" => 100}
    poller = start_poller!([address], [context.topic], params: params)

    assert assert_log(poller, :warning, address) =~ "no answer within"
    await_tries(proxy, :api_versions)
    refute_received {:log, ^poller, _, _}
    Proxy.unhook(proxy, silence)
    consume(poller, 1)
  end

  for api <- [:metadata, :fetch] do
    test "a broker that never answers #{api} is logged once", context do
      %{proxy: proxy, address: address} = context
      silence = Proxy.hook(proxy, :request, unquote(api), fn _frame -> :drop end)
      poller = start_poller!([address], [context.topic], params: @hasty)

      assert_log(poller, :warning, "#{address} was silent for 300ms (request.timeout.ms)")
      await_tries(proxy, unquote(api))
      Proxy.unhook(proxy, silence)
      consume(poller, 1)
      refute_logged(poller, "was silent")
    end
  end

  test "a producer logs a broker that never answers its records", context do
    %{proxy: proxy, address: address} = context
    Proxy.hook(proxy, :request, :produce, fn _frame -> :drop end, times: 3)
    producer = Producing.start_producer!([address], %{"request.timeout.ms" => 300})
    Producing.write!(producer, [%{topic: context.topic}])

    assert_log(producer, :warning, "#{address} was silent")
    refute_logged(producer, "was silent")
  end

  test "a broker whose answers cannot be read is logged once", context do
    %{proxy: proxy, address: address} = context

    Proxy.hook(proxy, :response, :metadata, &%{&1 | bytes: binary_part(&1.bytes, 0, 10)},
      times: 3
    )

    poller = start_poller!([address], [context.topic])
    consume(poller, 1)

    assert_log(poller, :warning, "#{address} sent what cannot be read: malformed message")
    refute_logged(poller, "cannot be read")
  end

  defp await_tries(proxy, api), do: eventually(fn -> Proxy.count(proxy, api) > 3 end)

  defp refute_logged(client, text) do
    {:messages, messages} = Process.info(self(), :messages)
    assert for({:log, ^client, _level, line} <- messages, line =~ text, do: line) == []
  end
end
