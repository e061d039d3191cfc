defmodule KafkaClient.Producer.MemoryTest do
  use KafkaClient.Test.Case, async: true
  use KafkaClient.Test.Endurance

  import KafkaClient.Test.Producing

  alias KafkaClient.Producer

  @limit 32_000_000
  @senders 8
  @waves 5

  # With its callback, each record takes over 500 bytes, so one wave more than fills the buffer.
  @each 10_000
  @value :binary.copy("v", 400)

  test "with the broker stalled, memory levels off and each accepted record gets one result",
       ctx do
    topic = create_topic!(ctx.cluster, partitions: 4)
    proxy = start_proxy!(ctx.cluster)
    servers = Proxy.servers(proxy)

    with_new_vm(__MODULE__, [], fn run ->
      before = run.(fn -> start(servers, topic) end)
      Proxy.stall(proxy)

      [{accepted, full} | later] =
        for wave <- 0..(@waves - 1), do: run.(fn -> {flood(topic, wave), sample().memory} end)

      figure(
        "#{accepted} records in a buffer of #{megabytes(@limit)}: #{megabytes(full - before)}"
      )

      assert (full - before) in div(@limit, 4)..(2 * @limit)

      for {accepted, memory} <- later do
        assert accepted == 0
        assert memory - full < @limit / 8
      end

      Proxy.heal(proxy)
      assert run.(&stop/0) == %{1 => @waves * @senders * @each}

      assert ctx.cluster |> Java.Admin.end_offsets(topic) |> Map.values() |> Enum.sum() ==
               accepted + 1
    end)
  end

  defp start(servers, topic) do
    options = [servers: servers, producer_params: %{"internal.buffer_size" => @limit}]
    {:ok, producer} = Producer.start_link([name: __MODULE__] ++ options)
    Process.unlink(producer)
    write!(producer, [%{topic: topic}])
    :persistent_term.put(:endings, :atomics.new(@waves * @senders * @each, []))
    sample().memory
  end

  # Counts each record's endings, by refusal or by result. Returns how many were accepted.
  defp flood(topic, wave) do
    endings = :persistent_term.get(:endings)

    accepted? = fn number ->
      ended = fn _result -> :atomics.add(endings, number, 1) end
      result = Producer.send(__MODULE__, %{topic: topic, value: @value}, on_completion: ended)
      if result == {:error, :buffer_size_exceeded}, do: ended.(result)
      result == :ok
    end

    senders =
      for sender <- (wave * @senders + 1)..((wave + 1) * @senders) do
        Task.async(fn -> Enum.count(((sender - 1) * @each + 1)..(sender * @each), accepted?) end)
      end

    senders |> Task.await_many(:infinity) |> Enum.sum()
  end

  defp stop do
    :ok = Producer.stop(__MODULE__)
    endings = :persistent_term.get(:endings)
    Enum.frequencies_by(1..:atomics.info(endings).size, &:atomics.get(endings, &1))
  end
end
