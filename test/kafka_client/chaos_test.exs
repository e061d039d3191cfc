defmodule KafkaClient.ChaosTest do
  # Its brokers and groups have short sessions, which other tests' load would end.
  use ExUnit.Case, async: false

  alias KafkaClient.Test.Chaos
  alias KafkaClient.Test.Chaos.Schedule

  test "a short schedule of faults loses, skips and reorders nothing" do
    # `make chaos` holds recovery to its deadline. This must also pass on a busy machine.
    report = Chaos.run(seed: 7, faults: 10, progress_within: 20_000, say: & &1)

    assert report.anomalies == %{}
    assert Enum.sum(Map.values(report.faults)) == 10
    assert report.records > 0 and report.aborted > 0 and report.commits > 0 and report.seeks > 0
  end

  test "a seed fixes its schedule, and 200 faults have every kind" do
    for seed <- 1..20 do
      rounds = Schedule.new(seed, 200, :short)

      assert rounds == Schedule.new(seed, 200, :short) and
               rounds != Schedule.new(seed + 1, 200, :short)

      assert length(Enum.concat(rounds)) == 200
      assert Enum.sort(Map.keys(Schedule.tally(rounds))) == Enum.sort(Schedule.kinds())
    end
  end
end
