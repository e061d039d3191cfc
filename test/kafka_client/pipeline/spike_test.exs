defmodule KafkaClient.Pipeline.SpikeTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Pipeline

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Endurance

  @compile {:no_warn_undefined, Broadway}

  # Records a second. The pipeline handles at most 5,000: two batches of 500 every 200 ms.
  @usual 3000
  @spike 2 * @usual
  @low 500

  # Every record has it, so the proxy can count the records that pass.
  @mark "a-record's-mark"
  @records_per_batch 40

  for {seconds, tags} <- [{3, [broadway: true]}, {120, long_tags()}] do
    @tag tags
    test "after a spike of #{seconds} s over a slow network, lag returns to 0", context do
      topic = create_topic!(context.cluster, partitions: 2)
      proxy = start_proxy!(context.cluster)
      Proxy.delay(proxy, 100)
      count_fetched(proxy)
      producer = start_pipeline(context, topic, proxy)

      rates = [@usual, @usual] ++ List.duplicate(@spike, unquote(seconds)) ++ [@low, @low]
      lags = for rate <- rates, do: write_for_a_second(context, topic, producer, rate)
      written = Enum.sum(rates)

      await_commits(context, topic)
      assert lags(producer) == [0, 0]

      batches = collected(:batch)

      assert_in_order(
        for batch <- batches, offset <- batch.offsets, do: %{batch | offset: offset}
      )

      assert batches |> Enum.map(&Enum.count(&1.offsets)) |> Enum.sum() == written

      [memory, mailbox] =
        for key <- [:memory, :mailbox], do: Enum.max(Enum.map(batches, & &1[key]))

      assert memory < 4_000_000
      assert mailbox < 100

      # Only a response that reaches its size limit repeats anything: the batch that was cut off.
      fetched = collected(:fetched)
      cut_off = 2 * @records_per_batch * Enum.count(fetched, &(&1 > 1000))
      assert Enum.sum(fetched) in written..(written + cut_off)

      if context[:endurance] do
        Endurance.figure(
          "A spike of 2 minutes: #{written} records, #{Enum.sum(fetched)} fetched, a lag of up " <>
            "to #{Enum.max(lags)}, #{Endurance.megabytes(memory)} and #{mailbox} messages"
        )
      end
    end
  end

  defp start_pipeline(context, topic, proxy) do
    {test, name} = {self(), :"#{unique("pipeline")}"}
    producer = process_name(name, "Producer_0")

    handle = fn [%{metadata: first} | _] = messages ->
      offsets = Enum.map(messages, & &1.metadata.offset)
      batch = Map.merge(Map.take(first, [:topic, :partition, :offset]), load(producer))
      send(test, {:batch, Map.put(batch, :offsets, offsets)})
      Process.sleep(200)
      messages
    end

    start!(options(context, topic, servers: Proxy.servers(proxy), commit_interval: 1),
      name: name,
      # A timeout under the handler's time would flush small batches, which take just as long.
      batchers: [default: [concurrency: 2, batch_size: 500, batch_timeout: 1000]],
      batch: handle
    )

    eventually(fn -> assert lags(producer) == [0, 0] end)
    producer
  end

  # Of the producer and its poller together.
  defp load(producer) do
    pids = with_poller(producer)
    %{memory: total(pids, :memory), mailbox: total(pids, :message_queue_len)}
  end

  defp count_fetched(proxy) do
    test = self()

    Proxy.hook(proxy, :response, :fetch, fn frame ->
      send(test, {:fetched, length(:binary.matches(frame.bytes, @mark))})
      :pass
    end)
  end

  # Returns the lag at the end of that second.
  defp write_for_a_second(context, topic, producer, count) do
    Process.send_after(self(), :second, 1000)
    batches = %{"batch.size" => @records_per_batch * 100}
    shape = [value_size: 100, headers: [{@mark, ""}], properties: batches]
    Java.seed(context.cluster, topic, count, shape)
    assert_receive :second
    Enum.sum(lags(producer))
  end

  defp lags(producer), do: for({_partition, stats} <- Poller.stats(producer), do: stats.lag)
end
