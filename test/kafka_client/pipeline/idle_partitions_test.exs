defmodule KafkaClient.Pipeline.IdlePartitionsTest do
  use KafkaClient.Test.Case, async: true

  import KafkaClient.Test.Pipeline

  alias KafkaClient.Consumer.Poller

  @compile {:no_warn_undefined, Broadway}
  @moduletag :broadway

  # Waiting out even one parked fetch would outlast the test's patience.
  @params %{
    "fetch.max.wait.ms" => 100_000,
    "request.timeout.ms" => 120_000,
    "max.partition.fetch.bytes" => 65_536,
    "heartbeat.interval.ms" => 100
  }

  for producers <- [1, 4] do
    test "with #{producers} producers, a backlog costs as much beside 50 idle partitions as alone",
         context do
      idle = create_topic!(context.cluster, partitions: 50)
      alone = read_backlog(context, unquote(producers), [])
      beside = read_backlog(context, unquote(producers), [idle])

      assert alone.round_trips >= 60
      assert beside.round_trips <= alone.round_trips * 1.25
      assert beside.request_bytes <= alone.request_bytes * 1.25
      assert beside.reductions <= alone.reductions * 1.25
    end
  end

  # Each producer gets one busy partition, and its share of the idle ones.
  defp read_backlog(context, count, idle_topics) do
    context = %{context | group: unique("group")}
    busy = create_topic!(context.cluster, partitions: count)
    proxy = start_proxy!(context.cluster)

    own = [
      servers: Proxy.servers(proxy),
      subscriptions: [busy | idle_topics],
      consumer_params: @params,
      max_buffered_bytes: 1_000_000
    ]

    name = start!(options(context, nil, own), producer: [concurrency: count])
    producers = Broadway.producer_names(name)
    await_positions(producers, busy, count + 50 * length(idle_topics))

    # The whole backlog is there before the pipeline sees any of it.
    Proxy.observe(proxy, :response, :fetch)
    Proxy.stall(proxy)
    Java.seed(context.cluster, busy, 40_000, value_size: 100, properties: %{"batch.size" => 8192})
    processes = Enum.flat_map(producers, &with_poller/1)
    before = total(processes, :reductions)
    Proxy.heal(proxy)

    await_commits(context, busy)
    reductions = total(processes, :reductions) - before
    heartbeats = Proxy.count(proxy, :heartbeat)
    eventually(fn -> Proxy.count(proxy, :heartbeat) >= heartbeats + 3 * count end)
    Broadway.stop(name)

    frames = during_backlog(collected(:frame))
    request_bytes = Enum.sum(for frame <- frames, do: byte_size(frame.request.bytes))
    %{round_trips: length(frames), request_bytes: request_bytes, reductions: reductions}
  end

  defp await_positions(producers, busy, partitions) do
    eventually(fn ->
      stats = Enum.map(producers, &Poller.stats/1)
      assert Enum.all?(stats, &match?([_], for({{^busy, _}, _} = entry <- &1, do: entry)))
      assert Enum.count(Enum.concat(stats), fn {_, it} -> it.position == 0 end) == partitions
    end)
  end

  # On each socket, the responses after its first with records, up to its last with records. Any
  # fetch of idle partitions that the backlog had to queue behind is among them.
  defp during_backlog(frames) do
    skip_empty = &Enum.drop_while(&1, fn frame -> byte_size(frame.bytes) < 4000 end)

    for {_connection, frames} <- Enum.group_by(frames, & &1.connection),
        frame <- frames |> skip_empty.() |> Enum.drop(1) |> Enum.reverse() |> skip_empty.(),
        do: frame
  end
end
