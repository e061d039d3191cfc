# Adds up the numbers in a topic with Broadway, a batch at a time, until you press Enter. A record
# that is no number is tried three times and then skipped.
#
#     mix run examples/broadway.exs localhost:9092 numbers

defmodule Example.Sums do
  use Broadway

  alias Broadway.Message

  def start_link(server, topic) do
    kafka = [servers: [server], group_id: "#{topic}-sums", subscriptions: [topic]]

    Broadway.start_link(__MODULE__,
      name: __MODULE__,
      producer: [module: {KafkaClient.BroadwayProducer, kafka}],
      processors: [default: [concurrency: 4]],
      batchers: [default: [batch_size: 100, batch_timeout: 500]]
    )
  end

  @impl true
  def handle_message(_processor, message, _context) do
    case Integer.parse(message.data || "") do
      {number, ""} -> Message.put_data(message, number)
      _other -> Message.failed(message, :not_a_number)
    end
  end

  @impl true
  def handle_batch(_batcher, messages, %{batch_key: {_topic, partition}}, _context) do
    sum = messages |> Enum.map(& &1.data) |> Enum.sum()
    IO.puts("partition #{partition}: #{length(messages)} numbers add up to #{sum}")
    messages
  end

  @impl true
  def handle_failed(messages, _context) do
    for message <- messages do
      if message.metadata.failures < 2 do
        message
      else
        IO.puts("giving up on #{inspect(message.data)}")
        Message.configure_ack(message, on_failure: :skip)
      end
    end
  end
end

case System.argv() do
  [server, topic] -> {:ok, _pipeline} = Example.Sums.start_link(server, topic)
  _other -> Mix.raise("usage: mix run examples/broadway.exs HOST:PORT TOPIC")
end

IO.gets("Press Enter to stop.\n")
Broadway.stop(Example.Sums)
