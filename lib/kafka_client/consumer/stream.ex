defmodule KafkaClient.Consumer.Stream do
  @moduledoc """
  Kafka as an endless enumerable of `t:KafkaClient.Consumer.Poller.notification/0`.

      alias KafkaClient.Consumer.Poller

      KafkaClient.Consumer.Stream.new(servers: ["localhost:9092"], subscriptions: ["orders"])
      |> Stream.take_while(&(&1 != :caught_up))
      |> Enum.each(fn
        {:record, record} ->
          IO.inspect(record.value)
          Poller.ack(record)

        _assignment ->
          :ok
      end)

  Ack each record, or the stream stalls once too many are unacked.

  A poller starts when enumeration does. It stops when enumeration halts, and leaves nothing in
  your mailbox. If it dies, your process exits with its reason.
  """

  alias KafkaClient.Consumer.{Events, Feed, Feeds, Poller, Settings}
  alias KafkaClient.Consumer.Poller.Server

  @schema Keyword.delete(Poller.schema(), :processor)

  # The heap is the user's, and each of its collections copies the records that are still to come.
  @burst 64

  @doc """
  Takes the options of `KafkaClient.Consumer.Poller`, except `:processor`. Give it a `:name` to
  pause, seek or commit.
  """
  @spec new([Poller.option()]) :: Enumerable.t()
  def new(options) do
    settings = Settings.new!(options, @schema)
    most = if settings.delivery == :records, do: @burst, else: :infinity

    fn -> start(settings) end
    |> Stream.resource(&next(&1, most), &stop/1)
    |> Stream.flat_map(&notifications(&1, settings.delivery))
  end

  defp start(settings) do
    {poller, monitor} = Server.start_monitor_for_caller(settings)
    {poller, monitor, Feeds.new()}
  end

  defp next({poller, monitor, feeds}, most) do
    receive do
      {^poller, {:feed, feed}} ->
        next({poller, monitor, Feeds.put(feeds, feed)}, most)

      {^poller, {:unassigned, partitions} = notification} ->
        {[notification], {poller, monitor, Feeds.drop(feeds, partitions)}}

      {^poller, notification} ->
        {[notification], {poller, monitor, feeds}}

      {:DOWN, ^monitor, :process, _poller, reason} ->
        exit(reason)
    after
      if(Feeds.pending?(feeds), do: 0, else: :infinity) ->
        case Feeds.take(feeds, most) do
          {:empty, feeds} -> next({poller, monitor, feeds}, most)
          {batch, feed, feeds} -> {[{feed, batch}], {poller, monitor, feeds}}
        end
    end
  end

  defp notifications({%Feed{} = feed, batch}, :batches) do
    Feed.started(feed, batch)
    [{:records, batch.records}]
  end

  # Lazily, because a seek or a revoke may come between any two records.
  defp notifications({%Feed{} = feed, batch}, :records) do
    started = if :processing in feed.watched, do: Events.starter(batch.count)

    Stream.unfold(batch.records, fn
      [] -> nil
      [record | rest] -> if Feed.open?(feed), do: {start_record(record, started), rest}
    end)
  end

  defp notifications(notification, _delivery), do: [notification]

  defp start_record(record, started) do
    if started, do: started.(record)
    {:record, record}
  end

  defp stop({poller, monitor, _feeds}) do
    Process.demonitor(monitor, [:flush])
    _ = Poller.stop(poller)
    flush(poller)
  end

  defp flush(poller) do
    receive do
      {^poller, _notification} -> flush(poller)
    after
      0 -> :ok
    end
  end
end
