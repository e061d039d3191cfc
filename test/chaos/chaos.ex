defmodule KafkaClient.Test.Chaos do
  @moduledoc """
  Runs our producers and consumers through a seeded schedule of faults, and judges their history.

  After each round it waits for recovery: a record that each producer sent after the healing has
  reached every group through every partition. The seed fixes the faults, but not their races.
  """

  import KafkaClient.Test.Wait

  alias KafkaClient.Test.{Cluster, History, Java, Resources}
  alias KafkaClient.Test.Chaos.{Commits, Faults, Schedule, World}

  # A run whose clients stand still for this long ends early, and is judged as it stands.
  @patience 30_000

  @doc """
  Options: `:seed`, the number of `:faults`, the `:seconds` after which no round starts, the
  milliseconds `:progress_within` which each recovery is due, and `:say`, which gets each round's line.

  Returns the report of `History.check/3`, with the `:faults` by kind, the `:recoveries` in
  milliseconds, and the counts of `:records` and `:commits`.
  """
  def run(options) do
    defaults = [faults: 200, seconds: 900, progress_within: 5000, say: &IO.puts/1]
    options = Map.new(Keyword.validate!(options, [:seed | defaults]))
    sockets = Resources.sample().sockets
    world = World.start()
    recover(world, @patience)
    deadline = now() + options.seconds * 1000
    played = play(Schedule.new(options.seed, options.faults), world, deadline, options)
    wind_down(world, sockets)

    report = judge(world, options)
    Enum.each(world.proxies, &GenServer.stop/1)
    Cluster.stop(world.cluster)
    {rounds, recoveries} = Enum.unzip(played)
    Map.merge(report, %{faults: Schedule.tally(rounds), recoveries: recoveries})
  end

  defp play([], _world, _deadline, _options), do: []

  defp play([round | rounds], world, deadline, options) do
    History.fault(world.history)
    if Schedule.hits_cluster?(round), do: Faults.restore(world)
    tasks = for fault <- round, do: Task.async(Faults, :inflict, [fault, world])
    faults = tasks |> Task.await_many(5 * @patience) |> Enum.join(" + ")
    History.healed(world.history)

    recovery = recover(world, options.progress_within, faults)
    options.say.("#{String.pad_leading("#{recovery}", 5)} ms after #{faults}")
    rounds = if recovery < @patience and now() < deadline, do: rounds, else: []
    [{round, recovery} | play(rounds, world, deadline, options)]
  end

  defp recover(world, limit, faults \\ "the start") do
    healed = now()
    recovered? = fn -> World.laggards(world, healed) == [] end

    unless holds_within?(recovered?, limit) do
      World.complain(world, :slow_recovery, %{after: faults, of: World.laggards(world, healed)})
      holds_within?(recovered?, @patience - limit)
    end

    now() - healed
  end

  # What the readers miss here, the history reports as unseen.
  defp wind_down(world, sockets) do
    Enum.each(world.writers, &GenServer.stop/1)
    History.fault(world.history)
    Faults.restore(world)
    ends = Java.Admin.end_offsets(world.cluster, world.topic)
    holds_within?(fn -> World.read_to?(world, ends) end, @patience)

    for group <- world.groups do
      commits = fn -> Java.Admin.committed_offsets(world.cluster, group) end

      unless holds_within?(fn -> commits.() == ends end, @patience),
        do: World.complain(world, :uncommitted, %{group: group, commits: commits.(), ends: ends})
    end

    world.members |> Map.values() |> Enum.concat() |> Enum.each(&GenServer.stop/1)

    unless holds_within?(fn -> Resources.sample().sockets <= sockets end, @patience),
      do: World.complain(world, :leak, %{sockets: Resources.sample().sockets - sockets})
  end

  defp judge(world, options) do
    log = Java.read(world.cluster, world.topic)
    commits = Commits.events(world.cluster)
    events = Enum.sort_by(History.events(world.history) ++ commits, &elem(&1, 0))
    report = History.check(events, log, progress_within: options.progress_within)
    complaints = Enum.group_by(World.complaints(world), &elem(&1, 0), &elem(&1, 1))

    Map.merge(report, %{
      anomalies: Map.merge(report.anomalies, complaints),
      records: length(log),
      commits: length(commits)
    })
  end

  defp holds_within?(check, timeout) do
    eventually(check, timeout)
  rescue
    ExUnit.AssertionError -> false
  end

  defp now, do: System.monotonic_time(:millisecond)
end
