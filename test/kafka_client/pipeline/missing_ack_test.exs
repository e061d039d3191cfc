defmodule KafkaClient.Pipeline.MissingAckTest do
  use KafkaClient.Test.Case, async: false
  use KafkaClient.Test.Endurance

  import KafkaClient.Test.Pipeline

  alias KafkaClient.Consumer.Poller

  @compile {:no_warn_undefined, Broadway}
  @moduletag long_tags()

  @hole 100
  @warm 300_000
  @records 2_300_000

  test "millions of records pass a missing ack, and take no memory to track", context do
    topic = seeded_topic!(context, 1, @records)
    options = options(context, topic, max_buffered_bytes: 2_000_000, stuck_after: 1000)

    {early, late, stats} =
      in_new_vm(fn ->
        {:ok, _started} = Application.ensure_all_started(:broadway)
        caller = self()

        {:ok, _pipeline} =
          Broadway.start_link(KafkaClient.Test.Pipeline,
            name: __MODULE__,
            context: %{batch: &handle_batch(&1, caller)},
            producer: [module: {KafkaClient.BroadwayProducer, options}],
            processors: [default: [concurrency: 1, max_demand: 200]],
            batchers: [default: [batch_size: 200, batch_timeout: 20]]
          )

        assert_receive {:memory, @warm, early}, 200_000
        assert_receive {:memory, _last, late}, 200_000
        for _delivery <- 1..2, do: assert_receive(:dropped, 60_000)
        [producer] = Broadway.producer_names(__MODULE__)

        {early, late,
         eventually(fn -> assert %{unacked: 1} = Poller.stats(producer)[{topic, 0}] end)}
      end)

    figure("2 million records past a missing ack: #{megabytes(early)} to #{megabytes(late)}")
    assert {stats.committed, commits(context)} == {@hole, %{{topic, 0} => @hole}}
    # Even an offset for each record would take 16 MB.
    assert late < early + 8_000_000
  end

  defp handle_batch(messages, caller) do
    for %{metadata: %{offset: offset}} <- messages do
      if offset == @hole, do: send(caller, :dropped)
      if offset in [@warm, @records - 1], do: send(caller, {:memory, offset, sample().memory})
    end

    Enum.reject(messages, &(&1.metadata.offset == @hole))
  end
end
