defmodule KafkaClient.Consumer.PaceTest do
  use ExUnit.Case, async: true

  alias KafkaClient.Consumer.{Batch, Pace}

  @port 0
  @record %{port: @port, offset: 1, value: "small", headers: []}
  @chunk %Batch{records: List.duplicate(@record, 100), count: 100, last: 100}

  test "the next chunk waits for the ack of the last, and for no other" do
    {:go, pace} = Pace.check(Pace.new(0), self(), 0)
    pace = pace |> Pace.expect(@chunk) |> Pace.sent(50)

    assert {1, _} = pace |> Pace.acked(@port + 1, 60) |> Pace.check(self(), 60)
    assert {:go, _} = pace |> Pace.acked(@port, 60) |> Pace.check(self(), 60)
  end

  test "a trickle is never held up" do
    pace = Pace.new(0) |> Pace.expect(Batch.of(@record)) |> Pace.sent(10)
    assert {:go, _} = Pace.check(pace, self(), 10)
  end

  test "one large record is a chunk too" do
    large = Batch.of(%{@record | value: :binary.copy("x", 100_000)})
    pace = Pace.new(0) |> Pace.expect(large) |> Pace.sent(10)
    assert {1, _} = Pace.check(pace, self(), 10)
  end

  test "a quick processor always gets its chunks in turns" do
    assert waited(acks_after: 40) == 9999 * 40
  end

  test "a slow processor, or one that never acks, costs the poller a twentieth of its time" do
    for delay <- [200, 900, 50_000] do
      assert waited(acks_after: delay) < 10_000 * 50 * 0.07
    end
  end

  test "turns resume soon after an ack that took minutes" do
    late = 120_000_000
    pace = Pace.new(0) |> Pace.expect(@chunk) |> Pace.sent(50) |> Pace.acked(@port, late)

    now = late + 1_000_000
    {:go, pace} = Pace.check(pace, self(), now)
    assert {1, _} = pace |> Pace.expect(@chunk) |> Pace.sent(now) |> Pace.check(self(), now)
  end

  test "the poller waits while a mailbox shrinks, and not once it is stuck" do
    for n <- 1..3, do: send(self(), n)
    pace = Pace.new(0) |> Pace.expect(@chunk) |> Pace.sent(50)

    assert {1, pace} = Pace.check(pace, self(), 2000)
    assert_received 1
    assert {1, pace} = Pace.check(pace, self(), 4000)
    assert {:go, _} = Pace.check(pace, self(), 6000)
  end

  # The microseconds that a poller waits in 10,000 turns of 50 each, with timers of 2 ms.
  defp waited(acks_after: delay) do
    {_pace, now} =
      Enum.reduce(1..10_000, {Pace.new(0), 0}, fn _turn, {pace, now} ->
        {pace, now} =
          case Pace.check(pace, self(), now) do
            {:go, _} -> {pace, now}
            {1, pace} when delay < 2000 -> {Pace.acked(pace, @port, now + delay), now + delay}
            {1, pace} -> {pace, now + 2000}
          end

        {:go, pace} = Pace.check(pace, self(), now)
        {pace |> Pace.expect(@chunk) |> Pace.sent(now + 50), now + 50}
      end)

    now - 10_000 * 50
  end
end
