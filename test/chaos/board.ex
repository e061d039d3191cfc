defmodule KafkaClient.Test.Chaos.Board do
  @moduledoc "What the processes of a run tell each other, beside its history."

  alias KafkaClient.Test.Chaos.Writer

  def new, do: :ets.new(__MODULE__, [:public])

  @doc "How many partitions our writers' topic has."
  def partitions(board), do: :ets.lookup_element(board, :partitions, 2)
  def put_partitions(board, total), do: :ets.insert(board, {:partitions, total})

  @doc "Notes how far a group has read each partition, and each writer's records in it."
  def mark(board, group, records) do
    for %{topic: topic, partition: partition, offset: offset, value: value} <- records do
      {writer, sent_at} = Writer.origin(value)
      tp = {topic, partition}
      :ets.insert(board, [{{:sent_at, group, writer, tp}, sent_at}, {{:read, group, tp, offset}}])
    end
  end

  @doc "Whether the writer's latest record that came to the group through `tp` was sent since `time`."
  def heard_since?(board, {group, writer, tp}, time) do
    match?([{_, sent_at}] when sent_at >= time, :ets.lookup(board, {:sent_at, group, writer, tp}))
  end

  @doc "Whether the group has been given this record."
  def read?(board, group, record),
    do: :ets.member(board, {:read, group, {record.topic, record.partition}, record.offset})

  @doc "Asks whichever member of the group gets the partition's next record to seek by `distance`."
  def put_seek(board, group, tp, distance), do: :ets.insert(board, {{:seek, group, tp}, distance})

  @doc "Takes that request's distance, or `nil`."
  def take_seek(board, group, tp),
    do: Enum.find_value(:ets.take(board, {:seek, group, tp}), &elem(&1, 1))

  @doc "Notes an anomaly that the history cannot show."
  def complain(board, kind, details),
    do: :ets.insert(board, {{:anomaly, make_ref()}, {kind, details}})

  def complaints(board),
    do: for([anomaly] <- :ets.match(board, {{:anomaly, :_}, :"$1"}), do: anomaly)
end
