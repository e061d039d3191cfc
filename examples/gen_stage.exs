# Prints a topic's records from a GenStage consumer, until you press Enter.
#
#     mix run examples/gen_stage.exs localhost:9092 orders

defmodule Example.Printer do
  use GenStage

  def start_link(producer), do: GenStage.start_link(__MODULE__, producer)

  @impl true
  def init(producer), do: {:consumer, nil, subscribe_to: [{producer, max_demand: 100}]}

  @impl true
  def handle_events(records, _from, state) do
    for record <- records,
        do:
          IO.puts(
            "partition #{record.partition} offset #{record.offset}: #{inspect(record.value)}"
          )

    KafkaClient.Consumer.Poller.ack(records)
    {:noreply, [], state}
  end
end

{server, topic} =
  case System.argv() do
    [server, topic] -> {server, topic}
    _other -> Mix.raise("usage: mix run examples/gen_stage.exs HOST:PORT TOPIC")
  end

children = [
  {KafkaClient.GenStageProducer,
   name: Example.Producer, servers: [server], group_id: "#{topic}-printer", subscriptions: [topic]},
  {Example.Printer, Example.Producer}
]

{:ok, supervisor} = Supervisor.start_link(children, strategy: :rest_for_one)
IO.gets("Press Enter to stop.\n")

# The consumer stops first, so let it finish what it was sent.
KafkaClient.GenStageProducer.drain(Example.Producer)
Supervisor.stop(supervisor)
