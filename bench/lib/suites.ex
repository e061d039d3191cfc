defmodule Bench.Suites do
  @moduledoc "Every cell of the benchmark, and its targets."

  alias Bench.Cell
  alias Bench.Measure.{FirstRecord, Idle, Latency, Produce, Rebalance, SyncSend}

  @single [:brod, :erlkaf]
  @batched [:brod_batches, :erlkaf_batches]
  @producers [:brod_producer, :erlkaf_producer]
  @in_memory [:poller_memory, :poller_batches_memory, :gen_stage_memory]
  @codecs [:gzip, :snappy, :lz4, :zstd]

  # Records by value size: about a second's work for the fastest contender, within the page cache.
  @backlog %{
    10 => 12_000_000,
    100 => 12_000_000,
    1000 => 3_000_000,
    5000 => 700_000,
    100_000 => 30_000,
    1_000_000 => 3000
  }

  @doc "The cells behind the figures that the project leads with."
  @spec headline() :: [Cell.t()]
  def headline do
    List.flatten([
      for(size <- [100, 1000, 5000], do: consume(size)),
      for(size <- [100, 1000], do: broadway(size)),
      Cell.new("broadway_defaults", backlog(100),
        targets: [{:broadway_defaults, :rate, {15, [:broadway_kafka_defaults]}}],
        also: [:broadway_memory_defaults],
        warmup_ms: 1000
      ),
      for(size <- [100, 1000], do: tls(size)),
      Cell.new("first_record", [records: 100],
        measure: FirstRecord,
        also: [:consumer, :consumer_group, :java_port, :brod_batches]
      ),
      # The heartbeat decides when a rebalance starts, not how long it takes.
      Cell.new("rebalance", [partitions: 4],
        measure: Rebalance,
        heartbeat_ms: 1000,
        also: [:consumer_group, :java_port, :brod_batches]
      ),
      Cell.new("produce", [size: 100],
        measure: Produce,
        targets: [{:producer, :rate, {4, @producers}}],
        also: [:java_port_producer]
      ),
      producing("produce", size: 1000),
      for count <- [1, 10_000] do
        Cell.new("sync_send_#{count}", [],
          measure: SyncSend,
          call_size: count,
          also: [:producer, :brod_producer]
        )
      end
    ])
  end

  @doc "Every interface on every shape of data."
  @spec wide() :: [Cell.t()]
  def wide, do: List.flatten([wide_consuming(), wide_producing(), quiet()])

  # Small values show the cost of an interface most, so the interfaces are compared there.
  defp consume(100) do
    consume(100, [
      {:consumer, :rate, {3, @batched}},
      {:poller_batches, :rate, {2, @batched}},
      {:consumer_group, :rate, {0.9, [:consumer]}},
      {:gen_stage, :rate, {0.8, [:poller_batches]}},
      {:poller_batches, :rss_mb, {:below, 200}}
    ])
  end

  defp consume(size), do: consume(size, [{:consumer, :rate, {2, @batched}}])

  defp consume(size, targets) do
    singly = [{:poller, :rate, {10, [:java_port]}}, {:poller, :rate, {2, @single}}]
    memory = for ours <- [:poller, :consumer], do: {ours, :rss_mb, {:below, 200}}
    Cell.new("consume", backlog(size), targets: singly ++ targets ++ memory, also: limits(size))
  end

  defp broadway(size) do
    Cell.new("broadway", backlog(size),
      targets: [{:broadway, :rate, {3, [:broadway_kafka]}}],
      also: [:broadway_memory]
    )
  end

  # The CPU target is the one that counts where the broker's encryption is the limit.
  defp tls(size) do
    Cell.new("tls", backlog(size),
      listener: :tls,
      targets: [{:consumer, :rate, {2, @batched}}, {:consumer, :cpu_ns, {2, @batched}}]
    )
  end

  defp wide_consuming do
    [
      for(size <- [10, 100, 5000, 100_000, 1_000_000], do: consuming("values", backlog(size))),
      consuming("values_tls", backlog(100), listener: :tls),
      consuming("delay", backlog(100),
        listener: :delayed,
        warmup_ms: 1000,
        bursty: [:broadway_kafka]
      ),
      consuming("telemetry", backlog(100), telemetry?: true),
      consuming("headers", records: 5_000_000, headers: 3),
      for codec <- @codecs do
        records = if codec == :gzip, do: 1_500_000, else: 3_000_000
        consuming("#{codec}", size: 400, records: records, codec: codec)
      end,
      consuming("unbatched", records: 1_000_000, batch_bytes: 0),
      # The peers take seconds to start on thousands of partitions.
      for {count, warmup_ms} <- [{1, 300}, {100, 500}, {2000, 3000}] do
        data = [records: 6_000_000, partitions: count]

        consuming("partitions_#{count}", data,
          warmup_ms: warmup_ms,
          bursty: if(count > 1, do: [:erlkaf_batches, :broadway_kafka], else: [])
        )
      end,
      consuming("one_busy", records: 6_000_000, partitions: 100, only_partition: 0)
    ]
  end

  defp wide_producing do
    [
      for(size <- [10, 100_000, 1_000_000], do: producing("produce_values", size: size)),
      for(codec <- @codecs, do: producing("produce_#{codec}", size: 400, codec: codec)),
      for(count <- [1, 100], do: producing("produce_partitions_#{count}", partitions: count)),
      producing("produce_tls", [], listener: :tls),
      producing("produce_delay", [], listener: :delayed)
    ]
  end

  defp quiet do
    [
      Cell.new("latency", [],
        measure: Latency,
        targets: [{:consumer, :median_ms, {2, @batched}}],
        also: [:wire]
      ),
      Cell.new("idle", [records: 1000, partitions: 100],
        measure: Idle,
        # Until the last commit has gone out.
        warmup_ms: 6000,
        targets: [{:consumer_group, :idle_ms_per_s, {2, @batched}}]
      )
    ]
  end

  defp consuming(name, data, fields \\ []) do
    targets =
      for {interfaces, rivals} <- [
            {[:poller, :stream], @single},
            {[:poller_batches, :consumer, :gen_stage], @batched},
            {[:broadway], [:broadway_kafka]}
          ],
          ours <- interfaces,
          do: {ours, :rate, {2, rivals}}

    Cell.new(name, data, [targets: targets, also: limits(data[:size] || 100)] ++ fields)
  end

  # Small values are bound by the VM's work for each record, and large ones by the broker.
  defp limits(size) when size < 1000, do: @in_memory
  defp limits(1000), do: [:poller_memory, :wire]
  defp limits(_size), do: [:wire]

  # Kafka refuses brod's lz4 batches, whose blocks depend on each other.
  defp producing(name, data, fields \\ []) do
    rivals = if data[:codec] == :lz4, do: @producers -- [:brod_producer], else: @producers
    also = if Keyword.get(data, :size, 100) >= 1000, do: [:wire_producer], else: []
    targets = [{:producer, :rate, {2, rivals}}]
    Cell.new(name, data, [measure: Produce, targets: targets, also: also] ++ fields)
  end

  defp backlog(size), do: [size: size, records: Map.fetch!(@backlog, size)]
end
