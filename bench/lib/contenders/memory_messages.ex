defmodule Bench.Contenders.MemoryMessages do
  @moduledoc "Feeds Broadway with messages that cost nothing to fetch or ack: its own limit."

  @compile {:no_warn_undefined, Broadway.NoopAcknowledger}

  alias Bench.Data

  @typep state :: %{message: map, positions: :queue.queue({integer, integer})}

  @spec init(keyword) :: {:producer, state}
  def init(options) do
    data = options[:data]
    %{index: index, producer: producer} = Map.new(options[:broadway])
    partitions = index..(data.partitions - 1)//producer[:concurrency]

    message =
      struct!(Broadway.Message,
        data: elem(Data.values(data), 0),
        acknowledger: Broadway.NoopAcknowledger.init()
      )

    {:producer, %{message: message, positions: :queue.from_list(for p <- partitions, do: {p, 0})}}
  end

  @spec handle_demand(pos_integer, state) :: {:noreply, [map], state}
  def handle_demand(demand, state) do
    {{:value, {partition, first}}, positions} = :queue.out(state.positions)

    messages =
      for offset <- first..(first + demand - 1),
          do: %{state.message | metadata: %{partition: partition, offset: offset}}

    {:noreply, messages, %{state | positions: :queue.in({partition, first + demand}, positions)}}
  end
end
