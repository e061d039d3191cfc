defmodule Bench.Measure.Produce do
  @moduledoc """
  The steady rate of acknowledged records, with `acks=all` and a callback for each.

  One process sends to each partition, and every contender may have as much in flight.
  """

  @behaviour Bench.Measure

  alias Bench.{Broker, Data, Meter, Sink}

  @in_flight_records 100_000
  @in_flight_bytes 32_000_000
  @burst 100

  @impl true
  def metrics, do: [:rate, :cpu_ns, :rss_mb, :broker_cores]

  @doc "Gives the job an empty topic, which must then hold exactly what was acknowledged."
  @impl true
  def conduct(job, in_vm) do
    Broker.with_topic(job.broker, job.cell.data.partitions, fn topic ->
      {samples, acknowledged} = in_vm.(%{job | topic: topic})
      stored = Broker.count(job.broker, topic)
      if stored != acknowledged, do: raise("#{acknowledged} acknowledged, but #{stored} stored")
      samples
    end)
  end

  @impl true
  def measure(job) do
    sink = Sink.counting(job.cell.data.partitions)
    stop = start_sending(job, sink)
    samples = Meter.samples(job, sink, :infinity)

    sent = stop.()
    Sink.verify!(sink)
    Meter.await("a result for each of #{sent} records", fn -> Sink.total(sink) == sent end)
    {samples, sent}
  end

  defp start_sending(%{contender: %{side: :limit, module: module}} = job, sink),
    do: module.flood(job, sink)

  defp start_sending(%{cell: %{data: data}, contender: %{module: module}} = job, sink) do
    client = module.producer(job, sink)
    values = Data.values(data)
    in_flight = min(@in_flight_records, div(@in_flight_bytes, data.size))
    allowance = max(div(in_flight, data.partitions), 1)

    senders =
      for partition <- 0..(data.partitions - 1) do
        send = module.sender(client, job.topic, partition)
        room = &(allowance - &1 + Sink.count(sink, partition))
        Task.async(fn -> send_until_stopped(send, values, room, 0) end)
      end

    fn ->
      for sender <- senders, do: send(sender.pid, :stop)
      senders |> Task.await_many(30_000) |> Enum.sum()
    end
  end

  defp send_until_stopped(send, values, room, sent) do
    burst = min(room.(sent), @burst)
    send_burst(send, values, sent, sent + burst)

    receive do
      :stop -> sent + burst
    after
      if(burst == 0, do: 1, else: 0) -> send_until_stopped(send, values, room, sent + burst)
    end
  end

  defp send_burst(_send, _values, last, last), do: :ok

  defp send_burst(send, values, n, last) do
    :ok = send.(Data.key(), elem(values, rem(n, tuple_size(values))))
    send_burst(send, values, n + 1, last)
  end
end
