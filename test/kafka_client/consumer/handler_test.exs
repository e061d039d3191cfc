defmodule KafkaClient.Consumer.HandlerTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Consuming

  alias KafkaClient.{Consumer, Error}
  alias KafkaClient.Consumer.Poller

  # Two partitions, each with one batch of eight records.
  setup_all do
    [small: seeded_topic!(Cluster.shared(), 16, partitions: 2)]
  end

  describe "calls" do
    test "a process per partition gets the records, and the consumer the rest", context do
      topic = seeded_topic!(context.cluster, 9000, partitions: 3)
      test = self()
      handler = &send(test, {:handled, self(), &1})
      consumer = start_consumer!(context.cluster, [topic], handler: handler)

      assert_receive {:handled, ^consumer, :caught_up}
      {:messages, [first | calls]} = Process.info(self(), :messages)
      assert first == {:handled, consumer, {:assigned, for(p <- 0..2, do: {topic, p})}}

      handled = for {:handled, pid, {:records, batch}} <- calls, it <- batch, do: {pid, it}
      assert as_read(Enum.map(handled, &elem(&1, 1))) == Java.read(context.cluster, topic)
      owners = Enum.uniq(for {pid, record} <- handled, do: {pid, record.partition})
      assert length(owners) == 3
      assert length(Enum.uniq([consumer | Enum.map(owners, &elem(&1, 0))])) == 4
    end

    test "no record is handled before the :assigned call returns", context do
      consumer = start_gated!(context, [context.small], gate: [:assigned, :records])
      assert_receive {:called, ^consumer, {:assigned, _}}
      eventually(fn -> match?(%{end_offset: 8}, stats(consumer, {context.small, 0})) end)
      refute_receive {:called, _, _}

      finish(consumer)
      assert {_, [0 | _]} = await_call(0)
    end

    test "partitions run side by side, and each is acked as its call returns", context do
      topic = context.small
      consumer = start_gated!(context, [topic], max_batch_size: 3)
      {slow, [0, 1, 2]} = await_call(0)

      for expected <- [[0, 1, 2], [3, 4, 5], [6, 7]] do
        assert {worker, ^expected} = await_call(1)
        finish(worker)
      end

      eventually(fn -> assert %{unacked: 0, position: 8} = stats(consumer, {topic, 1}) end)
      assert stats(consumer, {topic, 0}).unacked >= 3
      refute_received {:called, ^slow, _}
      refute_received {:called, ^consumer, :caught_up}
    end

    test "a call takes all that is waiting, and never waits for more", %{cluster: c} = context do
      topic = seeded_topic!(c, 1)
      consumer = start_gated!(context, [topic], [])
      {worker, [0]} = await_call(0)

      # The engine learns of a later end only after it has queued what came before.
      for _ <- 1..3, do: Java.seed(c, topic, 2)
      eventually(fn -> stats(consumer, {topic, 0}).end_offset == 7 end)
      refute_receive {:called, ^worker, _}, 300
      finish(worker)
      assert await_call(0) == {worker, Enum.to_list(1..6)}
    end

    test "control calls work from inside the handler", %{small: topic, test: name} = context do
      test = self()

      handler = fn
        {:assigned, _} ->
          send(test, {:in_consumer, Poller.pause(name, [{topic, 1}]), Poller.stats(self())})

        {:records, [%{partition: 0, offset: 1}]} ->
          send(test, {:in_worker, Poller.seek(name, {topic, 0}, 6), Poller.commit(name)})

        {:records, [record]} ->
          send(test, {name, {:record, record}})

        other ->
          send(test, other)
      end

      start_consumer!(context.cluster, [topic], handler: handler, name: name, max_batch_size: 1)
      assert_receive {:in_consumer, :ok, %{{^topic, 1} => %{paused?: true}}}
      assert_receive {:in_worker, :ok, :ok}
      assert offsets(receive_records(name, 3), 0) == [0, 6, 7]
      refute_records(name)

      Poller.resume(name, [{topic, 1}])
      assert offsets(receive_records(name, 8), 1) == Enum.to_list(0..7)
      assert_receive :caught_up
    end
  end

  describe "draining" do
    test "a stop lets running calls finish, kills late ones and starts no more", context do
      consumer = start_gated!(context, [context.small], max_batch_size: 1, drain: 2000)
      [{prompt, _}, {late, _}] = Enum.map(0..1, &await_call/1)
      Enum.each([prompt, late], &Process.monitor/1)

      stop = Task.async(fn -> Consumer.stop(consumer) end)
      await_told_to_finish(prompt)
      finish(prompt)

      assert_receive {:DOWN, _, :process, ^prompt, :normal}
      assert_receive {:DOWN, _, :process, ^late, :killed}
      assert Task.await(stop) == :ok
      refute_received {:called, _, {:records, _}}
    end

    test "a revoke waits for the running call, and then tells the handler", context do
      topic = context.small
      consumer = start_gated!(context, [{topic, 0}], max_batch_size: 1, drain: 600_000)
      {worker, [0]} = await_call(0)
      Process.monitor(worker)

      Poller.subscribe(consumer, [{topic, 1}])
      assert {other, [0]} = await_call(1)
      await_told_to_finish(worker)
      refute_received {:called, _, {:unassigned, _}}

      finish(worker)
      assert_receive {:called, ^consumer, {:unassigned, [{^topic, 0}]}}
      assert_receive {:DOWN, _, :process, ^worker, :normal}
      refute_received {:called, ^worker, _}

      # A stop would wait out the whole drain for the other partition's call.
      assert Process.alive?(other)
      Process.exit(consumer, :kill)
    end

    test "a revoke kills a call that outlasts the drain, and the consumer lives", context do
      topic = context.small

      for drain <- [0, 100] do
        consumer = start_gated!(context, [{topic, 0}], drain: drain)
        {worker, _} = await_call(0)
        Process.monitor(worker)

        Poller.subscribe(consumer, [])
        assert_receive {:DOWN, _, :process, ^worker, :killed}
        assert_receive {:called, ^consumer, {:unassigned, [{^topic, 0}]}}

        Poller.subscribe(consumer, [{topic, 0, 7}])
        assert {_, [7]} = await_call(0)
      end
    end
  end

  describe "exits" do
    test "a partition process that dies takes the consumer down, by name", context do
      for {cause, reason} <- [kill: :killed, exit: :gave_up] do
        consumer = start_gated!(context, [{context.small, 1}], [])
        Process.monitor(consumer)
        {worker, _} = await_call(1)

        if cause == :kill, do: Process.exit(worker, :kill), else: finish(worker, &exit/1, reason)
        assert_receive {:DOWN, _, :process, ^consumer, exit}
        assert exit == {:partition_exited, {context.small, 1}, reason}
      end
    end

    test "a fatal error of the poller is the consumer's reason", context do
      params = %{"auto.offset.reset" => "none"}
      consumer = start_gated!(context, [{context.small, 0, 0}], params: params, drain: 0)
      Process.monitor(consumer)
      {worker, _} = await_call(0)
      Process.monitor(worker)

      Poller.seek(consumer, {context.small, 0}, 100)
      assert_receive {:DOWN, _, :process, ^consumer, %Error{reason: :offset_out_of_range}}
      assert_receive {:DOWN, _, :process, ^worker, _}
    end

    test "the handler can stop its consumer on :caught_up", context do
      consumer = start_gated!(context, [{context.small, 0, :latest}], gate: [:caught_up])
      Process.monitor(consumer)
      assert_receive {:called, ^consumer, :caught_up}

      finish(consumer, &Consumer.stop/1, consumer)
      assert_receive {:DOWN, _, :process, ^consumer, :normal}
    end

    test "a killed consumer leaves no process or connection", context do
      {proxy, servers} = proxied(context.cluster)
      consumer = start_gated!(%{context | cluster: servers}, [context.small], [])
      {worker, _} = await_call(0)
      Process.monitor(worker)

      Process.exit(consumer, :kill)
      assert_receive {:DOWN, _, :process, ^worker, :killed}
      eventually(fn -> Proxy.connections(proxy) == 0 end)
    end
  end

  describe ":on_error" do
    setup do: watch_logs()

    test "by default the batch is logged and run again, backing off", %{small: topic} = context do
      consumer = start_gated!(context, [{topic, 0}], max_batch_size: 4)

      for {failure, wait} <- [{&raise/1, 100}, {&throw/1, 200}] do
        assert {worker, [0, 1, 2, 3]} = await_call(0)
        finish(worker, failure, "boom")
        log = assert_log(worker, :error, "#{topic} partition 0 offsets 0 to 3")
        assert log =~ "again in #{wait} ms" and log =~ "boom"
        assert stats(consumer, {topic, 0}).unacked >= 4
      end

      for expected <- [[0, 1, 2, 3], [4, 5, 6, 7]] do
        assert {worker, ^expected} = await_call(0)
        finish(worker)
      end

      assert_receive {:called, ^consumer, :caught_up}
    end

    test ":skip logs the batch and acks it", %{small: topic} = context do
      consumer = start_gated!(context, [{topic, 0}], on_error: :skip)
      {worker, _} = await_call(0)
      finish(worker, &raise/1, "boom")

      assert_log(worker, :error, "offsets 0 to 7; skipping")
      assert_receive {:called, ^consumer, :caught_up}
      refute_received {:called, ^worker, _}
    end

    test "a function gets only the records that fail", %{small: topic} = context do
      test = self()

      handler = fn
        {:records, records} ->
          if 2 in offsets(records),
            do: raise("bad"),
            else: if(5 in offsets(records), do: throw(:up))

          send(test, {:handler, {:records, records}})

        other ->
          send(test, other)
      end

      # Its first three answers all mean that the record is tried again.
      on_error = fn records, error ->
        send(test, {:failed, offsets(records), error})
        tries = Process.put(:tries, Process.get(:tries, 0) + 1) || 0

        if tries == 0,
          do: raise("no dead-letter topic"),
          else: Enum.at([:oops, :retry], tries - 1, :skip)
      end

      start_consumer!(context.cluster, [{topic, 0}], handler: handler, on_error: on_error)
      assert_receive :caught_up
      assert offsets(receive_records(:handler, 6)) == [0, 1, 3, 4, 6, 7]
      for _ <- 1..4, do: assert_received({:failed, [2], %RuntimeError{message: "bad"}})
      assert_received {:failed, [5], {:throw, :up}}
      refute_received {:failed, _, _}
    end

    test "a stop, a revoke or a seek ends the retries", %{small: topic} = context do
      test = self()

      handler =
        &with(
          {:records, [%{offset: 0} | _]} <- tap(&1, fn it -> send(test, it) end),
          do: raise("no")
        )

      for ending <- [:stop, :revoke, :seek] do
        consumer =
          start_consumer!(context.cluster, [{topic, 0}], handler: handler, drain: 600_000)

        assert_receive {:records, [%{offset: 0} | _]}

        case ending do
          :stop ->
            assert Consumer.stop(consumer, 30_000) == :ok

          :revoke ->
            Poller.subscribe(consumer, [])
            assert_receive {:unassigned, _}

          :seek ->
            Poller.seek(consumer, {topic, 0}, 7)
            assert_receive {:records, [%{offset: 7}]}
        end

        flush_records()
      end
    end
  end

  # Each call is reported to the test, and those of the gated kinds wait for `finish/3`.
  defp start_gated!(context, subscriptions, options) do
    test = self()
    {gated, options} = Keyword.pop(options, :gate, [:records])

    handler = fn notification ->
      send(test, {:called, self(), notification})

      if with({tag, _} <- notification, do: tag) in gated,
        do: receive(do: ({:finish, ending, argument} -> ending.(argument)))
    end

    start_consumer!(context.cluster, subscriptions, options ++ [handler: handler, drain: 0])
  end

  defp await_call(partition) do
    assert_receive {:called, worker, {:records, [%{partition: ^partition} | _] = records}}
    {worker, offsets(records)}
  end

  defp finish(pid, ending \\ &Function.identity/1, argument \\ :ok),
    do: send(pid, {:finish, ending, argument})

  defp await_told_to_finish(worker) do
    eventually(fn ->
      {:messages, messages} = Process.info(worker, :messages)
      {Consumer.Worker, :finish} in messages
    end)
  end

  defp flush_records do
    receive do
      {:records, _} -> flush_records()
    after
      0 -> :ok
    end
  end
end
