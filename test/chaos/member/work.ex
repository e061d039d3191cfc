defmodule KafkaClient.Test.Chaos.Member.Work do
  @moduledoc "What members do with their records. `me` is the consumer, as the history names it."

  alias KafkaClient.Consumer.Poller
  alias KafkaClient.Test.Chaos.Board
  alias KafkaClient.Test.History

  @longest_batch 80
  @latest_ack 400

  @doc "Takes a while over a batch that is acked when this returns."
  def handle(world, {group, _member} = me, records) do
    Board.mark(world.board, group, records)
    Process.sleep(:rand.uniform(@longest_batch))
    History.acking(world.history, me, records)
  end

  @doc "Acks a record late and out of order, unless the caller is killed first."
  def ack_later(world, {group, _member} = me, record) do
    Board.mark(world.board, group, [record])

    spawn_link(fn ->
      Process.sleep(:rand.uniform(@latest_ack))
      History.acking(world.history, me, record)
      Poller.ack(record)
    end)
  end

  @doc """
  Seeks from this record, if a fault has asked for that, and says whether it tried. A partition that
  is being revoked refuses, and sends no more records either.
  """
  def seek?(world, {group, _member} = me, server, record) do
    tp = {record.topic, record.partition}

    with distance when distance != nil <- Board.take_seek(world.board, group, tp),
         %{^tp => %{end_offset: last}} when last != nil <- Poller.stats(server) do
      offset = (record.offset + distance) |> max(0) |> min(last)
      History.seeking(world.history, me, tp, offset)
      _ = Poller.seek(server, tp, offset)
      true
    else
      _not_asked_or_not_ours -> false
    end
  end
end
