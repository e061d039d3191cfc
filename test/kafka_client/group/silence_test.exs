defmodule KafkaClient.Group.SilenceTest do
  # The coordinator may hold a join for `max.poll.interval.ms`, which is 5 minutes here.
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Group

  alias KafkaClient.Consumer.Poller

  @short %{"session.timeout.ms" => 4000}

  setup %{cluster: cluster} do
    [topic: create_topic!(cluster, partitions: 4), proxy: start_proxy!(cluster)]
  end

  for api <- [:join_group, :sync_group], direction <- [:request, :response] do
    test "a #{api} #{direction} that vanishes is made up for within the session", context do
      options = [protocol: :cooperative, params: @short]
      first = start_poller!(context, [servers: Proxy.servers(context.proxy)] ++ options)
      await_shares([first], 4)

      Proxy.hold(context.proxy, unquote(direction), unquote(api))
      second = start_poller!(context, options)
      assert_receive {:held, _frame}
      assert_receive {^first, {:unassigned, [_, _]}}
      await_shares([first, second], 4)
      refute_received {^first, {:unassigned, _}}
    end
  end

  test "a join that is held for longer than a session costs no partition", context do
    Java.seed(context.cluster, context.topic, 4)
    waiting = start_poller!(context, protocol: :cooperative, params: @short)
    await_shares([waiting], 4)

    # An eager member joins only once it has drained.
    params = Map.put(@short, "partition.assignment.strategy", "cooperative-sticky,range")
    draining = start_poller!(context, params: params, drain: 60_000)
    [_kept, share] = await_shares([waiting, draining], 4)
    assert_receive {^waiting, {:unassigned, ^share}}
    held = receive_records(draining, 2)

    :ok = Poller.subscribe(waiting, [context.topic, create_topic!(context.cluster)])
    assert_receive {^draining, {:revoking, ^share}}
    refute_receive {^waiting, {:unassigned, _}}, 6000
    Poller.ack(held)
    await_shares([waiting, draining], 5)
    refute_received {^waiting, {:unassigned, _}}
  end
end
