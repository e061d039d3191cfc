defmodule KafkaClient.Test.HistoryTest do
  use ExUnit.Case, async: true

  alias KafkaClient.Test.{History, Resources}

  # Offsets have gaps, and each value is named after its offset.
  @tp {"t", 0}
  @offsets [0, 2, 4, 6]
  @ann {"g", :ann}
  @bob {"g", :bob}

  describe "writes" do
    test "sends that fail, or whose fate is unknown, are no anomaly" do
      sends = [
        {:sending, :p, ~w(v0 a v2 b v4)},
        ok(0),
        {:sent, "a", :failed},
        {:sent, "v2", :unknown},
        {:sent, "b", :unknown}
      ]

      assert kinds(sends) == []
    end

    test "two values at one offset are inconsistent" do
      assert kinds([{:sent, "v0", {:ok, @tp, 2}}], [record(2), %{record(4) | value: "v0"}]) == [
               :duplicate,
               :inconsistent_offsets
             ]

      assert kinds([], [record(0), %{record(0) | value: "other"}]) == [:inconsistent_offsets]
    end

    test "one value at two offsets is a duplicate" do
      assert kinds([], [record(0), %{record(1) | value: "v0"}]) == [:duplicate]
    end

    test "an acknowledged value is lost before a later record, and unseen after the last" do
      assert kinds([ok(3)]) == [:lost_write]
      assert kinds([ok(7)]) == [:unseen]
    end

    test "a value that was delivered but has left the log is lost" do
      assert kinds([ok(7), assigned(@ann), got(@ann, @offsets ++ [7])]) == [:lost_write]
      assert kinds([assigned(@ann), got(@ann, @offsets ++ [7])]) == [:phantom_read]
    end

    test "reading a failed or aborted send is an aborted read" do
      assert kinds([{:sent, "v2", :failed}]) == [:aborted_read]

      assert kinds([ok(3), {:sent, "v3", :failed}, assigned(@ann), got(@ann, [0, 2, 3, 4, 6])]) ==
               [:aborted_read]
    end

    test "order counts for each producer" do
      assert kinds([{:sending, :p, ["v2"]}, {:sending, :p, ["v0"]}]) == [:nonmonotonic_send]
      assert kinds([{:sending, :p, ["v2", "v0"]}]) == [:int_nonmonotonic_send]
      assert kinds([{:sending, :p, ["v2"]}, {:sending, :q, ["v0"]}]) == []
    end
  end

  describe "deliveries" do
    test "a jump over a record is a skip" do
      assert kinds([assigned(@ann), got(@ann, [0]), got(@ann, [4, 6])]) == [:poll_skip, :unseen]
      assert kinds([assigned(@ann), got(@ann, [0, 4, 6])]) == [:int_poll_skip, :unseen]
    end

    test "a repeat or a step back is nonmonotonic" do
      assert kinds([assigned(@ann), got(@ann, [0, 2, 4]), got(@ann, [2, 4, 6])]) == [
               :nonmonotonic_poll
             ]

      assert kinds([assigned(@ann), got(@ann, [0, 2, 2, 4, 6])]) == [:int_nonmonotonic_poll]
    end

    test "each group must read each partition of its topics to the end" do
      assert kinds([assigned(@ann), got(@ann, [0, 2, 4])]) == [:unseen]
      assert kinds([assigned(@ann), got(@ann, @offsets), assigned({"other", :eve})]) == [:unseen]

      assert kinds([assigned(@ann), got(@ann, [0])], [record(0), %{record(1) | partition: 1}]) ==
               [:unseen]
    end

    test "a seek excuses a jump either way" do
      assert kinds([assigned(@ann), got(@ann, [0]), seek(5), got(@ann, [6])]) == []
      assert kinds([assigned(@ann), got(@ann, @offsets), seek(3), got(@ann, [4, 6])]) == []
      assert kinds([assigned(@ann), seek(1), got(@ann, [4, 6])]) == [:poll_skip, :unseen]
    end

    test "a retry excuses one redelivery, which is counted" do
      retried = [
        assigned(@ann),
        got(@ann, [0, 2, 4]),
        {:retrying, @ann, entries([2])},
        got(@ann, [2, 6])
      ]

      assert check(retried) == %{anomalies: %{}, deliveries: 5, redeliveries: 1}
      assert kinds(retried ++ [got(@ann, [2])]) == [:nonmonotonic_poll]
    end

    test "a lost stage excuses one run of repeats, in order and ahead of new records" do
      lost = [assigned(@ann), got(@ann, [0, 2, 4]), {:redelivering, @ann}]

      assert check(lost ++ [got(@ann, [0, 4, 6])]) ==
               %{anomalies: %{}, deliveries: 6, redeliveries: 2}

      assert kinds(lost ++ [got(@ann, [4]), got(@ann, [2, 4, 6])]) == [:nonmonotonic_poll]
      assert kinds(lost ++ [got(@ann, [0, 6]), got(@ann, [4, 6])]) == [:nonmonotonic_poll]
      assert kinds(lost ++ [got(@ann, [4]), {:redelivering, @ann}, got(@ann, [2, 4, 6])]) == []
    end

    test "redelivery after a crash is counted" do
      events = [
        assigned(@ann),
        got(@ann, [0, 2, 4]),
        ack([0, 2]),
        commit(1),
        assigned(@bob),
        got(@bob, [2, 4, 6])
      ]

      assert check(events) == %{anomalies: %{}, deliveries: 6, redeliveries: 2}
    end

    test "only an owner may get records" do
      events = [assigned(@ann), got(@ann, [0, 2]), {:unassigned, @ann, [@tp]}, got(@ann, [4, 6])]
      assert kinds(events) == [:delivery_after_unassigned]
    end
  end

  describe "commits" do
    setup do: [read: [assigned(@ann), got(@ann, @offsets)]]

    test "a commit may pass gaps but no unacked record", %{read: read} do
      assert kinds(read ++ [ack([4, 0]), commit(2), ack([2, 6]), commit(9)]) == []
      assert kinds(read ++ [ack([0, 4]), commit(3)]) == [:commit_past_unacked]
    end

    test "a commit moves back only as far as a seek", %{read: read} do
      done = read ++ [ack(@offsets), commit(7)]
      assert kinds(done ++ [commit(4)]) == [:commit_rewind]
      assert kinds(done ++ [seek(4), commit(7), commit(4)]) == []
      assert kinds(done ++ [seek(4), commit(2)]) == [:commit_rewind]
      assert kinds(done ++ [seek(4), seek(2), commit(4), commit(2)]) == []
      assert kinds(done ++ [seek(4), commit(4), commit(7), commit(4)]) == [:commit_rewind]
    end

    test "a seek excuses nothing once the commit has passed the place where it was made" do
      again = [assigned(@ann), got(@ann, [0, 2]), seek(0), got(@ann, @offsets), ack(@offsets)]
      assert kinds(again ++ [commit(3), commit(1)]) == []
      assert kinds(again ++ [commit(7), commit(5)]) == [:commit_rewind]
    end

    test "a commit follows a seek past unacked records, and no further", %{read: read} do
      assert kinds(read ++ [seek(4), commit(4)]) == []
      assert kinds(read ++ [seek(4), commit(5)]) == [:commit_past_unacked]
    end

    test "a new owner starts no later than the commit, whenever that is read", %{read: read} do
      takeover = [assigned(@bob), got(@bob, [4, 6])]
      assert kinds(read ++ [ack([0, 2]), commit(1)] ++ takeover ++ [commit(3)]) == []
      assert kinds(read ++ [ack([0, 2])] ++ takeover ++ [commit(1)]) == [:start_past_commit]
      assert kinds(read ++ [ack([0])] ++ takeover) == [:start_past_commit]
    end
  end

  describe "recovery" do
    test "a partition with a backlog must move soon after a healing" do
      behind = [assigned(@ann), ok(0), {100, :healed}]
      assert kinds(behind ++ [{5100, got(@ann, @offsets)}]) == []
      assert kinds(behind ++ [{5101, got(@ann, @offsets)}]) == [:no_progress]
      assert kinds(behind ++ [{200, :fault}, {9000, got(@ann, @offsets)}]) == []
    end

    test "an idle partition's time runs from its next record" do
      idle = [assigned(@ann), :healed, {9000, ok(0)}]
      assert kinds(idle ++ [{9100, got(@ann, @offsets)}]) == []
      assert kinds(idle ++ [{15_000, got(@ann, @offsets)}]) == [:no_progress]
    end

    test "a producer must get an acknowledgement soon after a healing" do
      waiting = [{:sending, :p, ["v0"]}, :healed]
      assert kinds(waiting ++ [{5000, ok(0)}]) == []
      assert kinds(waiting ++ [{6000, {:sent, "v0", :unknown}}]) == [:no_progress]
    end

    test "threads, sockets and memory must return to their first counts" do
      first = %{threads: 10, sockets: 2, memory: 0}
      assert kinds([{:resources, first}, {:resources, %{first | memory: 1_000_000}}]) == []

      for growth <- [%{threads: 11}, %{sockets: 3}, %{memory: 65_000_000}] do
        assert kinds([{:resources, first}, {:resources, Map.merge(first, growth)}]) == [:leak]
      end

      assert %{threads: threads, memory: memory} = Resources.sample()
      assert threads > System.schedulers() and memory > 10_000_000
    end
  end

  test "a history recorded by many processes is judged as a whole" do
    history = History.new()

    run = fn partition ->
      consumer = {"g", partition}
      History.notified(history, consumer, {:assigned, [{"t", partition}]})

      for offset <- 0..499 do
        record = %{record(offset) | partition: partition, value: "#{partition}/#{offset}"}
        History.sending(history, partition, record.value)
        History.sent(history, record.value, {:ok, {"t", partition}, offset})
        History.notified(history, consumer, {:record, record})
        History.acking(history, consumer, record)
        History.committed(history, "g", %{{"t", partition} => offset + 1})
        record
      end
    end

    log =
      0..3
      |> Enum.map(&Task.async(fn -> run.(&1) end))
      |> Task.await_many(:infinity)
      |> Enum.concat()

    assert %{deliveries: 2000, redeliveries: 0} = History.assert_clean(history, log)

    assert_raise ExUnit.AssertionError, ~r/lost_write \(1\)/, fn ->
      History.assert_clean(history, tl(log))
    end
  end

  defp kinds(events, log \\ log()), do: check(events, log).anomalies |> Map.keys() |> Enum.sort()

  defp check(events, log \\ log()) do
    timed =
      for event <- events,
          do: if(match?({time, _} when is_integer(time), event), do: event, else: {0, event})

    History.check(timed, log)
  end

  defp log, do: Enum.map(@offsets, &record/1)
  defp record(offset), do: %{topic: "t", partition: 0, offset: offset, value: "v#{offset}"}
  defp entries(offsets), do: for(offset <- offsets, do: {@tp, offset, "v#{offset}"})
  defp ok(offset), do: {:sent, "v#{offset}", {:ok, @tp, offset}}
  defp assigned(consumer), do: {:assigned, consumer, [@tp]}
  defp got(consumer, offsets), do: {:delivered, consumer, entries(offsets)}
  defp ack(offsets), do: {:acking, @ann, entries(offsets)}
  defp seek(offset), do: {:seeking, @ann, @tp, offset}
  defp commit(offset), do: {:committed, "g", %{@tp => offset}}
end
