defmodule KafkaClient.Endurance.SchedulersTest do
  use KafkaClient.Test.Case, async: false
  use KafkaClient.Test.Endurance

  alias KafkaClient.{Consumer, Native, Producer}
  alias KafkaClient.Test.CallTimes

  @moduletag :slow

  @large %{"max.request.size" => 11_000_000}
  @topic [partitions: 4, configs: %{"max.message.bytes" => 11_000_000}]

  # A send turns dirty past 128 KiB, and a take past 768 KiB.
  for {size, count} <- [{100, 1_000_000}, {120_000, 1000}, {700_000, 300}, {10_000_000, 30}] do
    test "no NIF call takes over 1 ms, with values of #{size} bytes", context do
      %{cluster: cluster, servers: servers} = context
      {size, count} = unquote({size, count})

      # A slow call is slow every time. The CPU clock also counts interrupts and a host's pauses.
      clean =
        Enum.find(1..3, fn _try ->
          topics = for _ <- 1..2, do: create_topic!(cluster, @topic)
          [watched, traced] = for t <- topics, do: fn -> round_trip(servers, t, size, count) end

          {turns, times} =
            in_new_vm(fn ->
              {CallTimes.long_schedules(watched), CallTimes.cpu_times(Native, traced)}
            end)

          Enum.each(topics, &Java.Admin.delete_topic(cluster, &1))
          assert {sends, _slow, _longest} = times.producer_send
          assert sends >= count and is_map_key(times, :take)
          report(size, turns, times)
          Enum.all?(Map.values(times), &match?({_calls, 0, _longest}, &1))
        end)

      assert clean
    end
  end

  test "a call that does keep its scheduler is seen by both measures" do
    work = fn -> Task.await(Task.async(fn -> :lists.member(0, [hog()]) end)) end

    assert {[_ | _], %{hog: {1, 1, _longest}}} =
             in_new_vm(fn ->
               {CallTimes.long_schedules(work), CallTimes.cpu_times(__MODULE__, work)}
             end)
  end

  defp hog, do: :erlang.make_tuple(10_000_000, 0)

  defp report(size, turns, times) do
    {name, {_calls, _slow, longest}} = Enum.max_by(times, fn {_name, it} -> elem(it, 2) end)
    total = fn index -> times |> Map.values() |> Enum.map(&elem(&1, index)) |> Enum.sum() end

    figure(
      "#{size} B values: #{total.(1)} of #{total.(0)} NIF calls over 1 ms of CPU, the longest " <>
        "#{name} at #{longest} µs; #{length(turns)} long schedules by the wall clock"
    )
  end

  defp round_trip(servers, topic, size, count) do
    {:ok, producer} = Producer.start_link(servers: servers, producer_params: @large)
    filler = :binary.copy("x", size - 4)
    record = &%{topic: topic, value: <<filler::binary, &1::32>>}
    Enum.each(1..count, &(:ok = Producer.send(producer, record.(&1))))
    Producer.stop(producer)

    {caller, read} = {self(), :counters.new(1, [])}

    handler = fn
      {:records, records} -> :counters.add(read, 1, length(records))
      notification -> send(caller, notification)
    end

    {:ok, consumer} =
      Consumer.start_link(servers: servers, subscriptions: [topic], handler: handler)

    assert_receive :caught_up, 120_000
    Consumer.stop(consumer)
    assert :counters.get(read, 1) == count
  end
end
