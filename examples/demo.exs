# Seeds a topic and reads it with a Poller, holding back the acks of one partition for a while.
# Run it with `make demo`, which starts the broker.
defmodule Demo do
  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Java

  @topic "demo"
  @partitions 4
  @records 1_000_000
  @value_bytes 100

  def run(servers) do
    IO.puts("Writing #{@records} records of #{@value_bytes} bytes with the Java client")
    Java.Admin.create_topic(servers, @topic, partitions: @partitions)
    Java.seed(servers, @topic, @records, value_size: @value_bytes)

    Process.put(:started, System.monotonic_time(:microsecond))

    {:ok, poller} =
      Poller.start_link(processor: self(), servers: servers, subscriptions: [@topic])

    receive do: ({^poller, {:assigned, partitions}} -> say("assigned #{inspect(partitions)}"))

    held = neglect_first_partition(poller, div(@records, @partitions) * (@partitions - 1), [])
    say("partition 0 is slow, and paused at #{length(held)} unacked records; the others are done")
    show_stats(poller)

    {half, rest} = held |> Enum.reverse() |> Enum.split(div(length(held), 2))
    Poller.ack(half)
    receive do: ({^poller, {:record, next}} -> resumed(half, next, rest))

    finish(poller)
    say(":caught_up, after #{@records} records at #{round(@records / seconds())} a second")
    show_stats(poller)
    Poller.stop(poller)
  end

  defp neglect_first_partition(poller, others_left, held) do
    receive do
      {^poller, {:record, %{partition: 0} = record}} ->
        neglect_first_partition(poller, others_left, [record | held])

      {^poller, {:record, record}} ->
        Poller.ack(record)
        neglect_first_partition(poller, others_left - 1, held)
    after
      if(others_left == 0, do: 0, else: :infinity) -> held
    end
  end

  defp resumed(acked, next, rest) do
    say("#{length(acked)} acks later, partition 0 resumed at offset #{next.offset}")
    Poller.ack([next | rest])
  end

  defp finish(poller) do
    receive do
      {^poller, {:record, record}} ->
        Poller.ack(record)
        finish(poller)

      {^poller, :caught_up} ->
        :ok
    end
  end

  defp show_stats(poller) do
    for {{_topic, partition}, stats} <- Enum.sort(Poller.stats(poller)) do
      figures = Enum.map_join([:position, :lag, :unacked, :paused?], ", ", &"#{&1} #{stats[&1]}")
      IO.puts("           partition #{partition}: #{figures}")
    end
  end

  defp say(line), do: :io.format("~7.3f s  ~ts~n", [seconds(), line])

  defp seconds, do: (System.monotonic_time(:microsecond) - Process.get(:started)) / 1_000_000
end

"KAFKA_SERVERS" |> System.fetch_env!() |> String.split(",") |> Demo.run()
