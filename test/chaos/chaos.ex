defmodule KafkaClient.Test.Chaos do
  @moduledoc """
  Runs our producers and consumers through a seeded schedule of faults, and judges their history.

  After each round it waits for recovery: a record that each producer sent after the healing has
  reached every group through every partition. The seed fixes the faults, but not their races.
  """

  import KafkaClient.Test.Wait

  alias KafkaClient.Test.{History, Java, Resources}
  alias KafkaClient.Test.Chaos.{Board, Commits, Faults, Schedule, World}

  # A run whose clients stand still for this long ends early, and is judged as it stands. It is
  # more than the longest default timeout, so that a wait for one is measured.
  @patience 60_000

  @doc """
  Options: `:seed`, the number of `:faults`, `:short` or `:default` `:timeouts`, the `:seconds`
  after which no round starts, the milliseconds `:progress_within` which each recovery is due, and
  `:say`, which gets each round's line.

  Returns the report of `History.check/3`, with the `:groups` that ran, the `:faults` by kind, the
  `:recoveries` in milliseconds, and the counts of `:records`, `:aborted` records, `:commits` and
  `:seeks`. A schedule that is not finished is an anomaly.
  """
  def run(options) do
    defaults = [faults: 200, timeouts: :short, seconds: 900, progress_within: 5000]
    options = Map.new(Keyword.validate!(options, [:seed, say: &IO.puts/1] ++ defaults))
    schedule = Schedule.new(options.seed, options.faults, options.timeouts)
    sockets = Resources.sample().sockets
    world = World.start(options.timeouts)
    recover(world, @patience)
    played = play(schedule, world, now() + options.seconds * 1000, options)
    log = wind_down(world, sockets)

    report = judge(world, log, options)
    World.stop(world)
    {rounds, recoveries} = Enum.unzip(played)
    Map.merge(report, %{faults: Schedule.tally(rounds), recoveries: recoveries})
  end

  defp play([round | rounds], world, deadline, options) do
    History.fault(world.history)
    if Schedule.hits_cluster?(round), do: Faults.restore(world)
    tasks = for fault <- round, do: Task.async(Faults, :inflict, [fault, world])
    faults = tasks |> Task.await_many(3 * @patience) |> Enum.join(" + ")
    History.healed(world.history)

    recovery = recover(world, options.progress_within, faults)
    options.say.("#{String.pad_leading("#{recovery}", 5)} ms after #{faults}")

    later =
      cond do
        rounds == [] -> []
        recovery >= @patience -> give_up("A standstill", rounds, world, options)
        now() >= deadline -> give_up("The limit of #{options.seconds} s", rounds, world, options)
        true -> play(rounds, world, deadline, options)
      end

    [{round, recovery} | later]
  end

  defp give_up(cause, rounds, world, options) do
    done = options.faults - length(Enum.concat(rounds))
    line = "#{cause} stopped the run after #{done} of #{options.faults} faults"
    Board.complain(world.board, :unfinished, line)
    []
  end

  defp recover(world, limit, faults \\ "the start") do
    healed = now()
    routes = World.routes(world)
    laggards = fn -> Enum.reject(routes, &Board.heard_since?(world.board, &1, healed)) end

    unless holds_within?(fn -> laggards.() == [] end, limit) do
      Board.complain(world.board, :slow_recovery, %{after: faults, of: laggards.()})
      holds_within?(fn -> laggards.() == [] end, @patience - limit)
    end

    now() - healed
  end

  # Returns the log. What the readers miss of it here, the history reports as unseen.
  defp wind_down(%{board: board} = world, sockets) do
    History.fault(world.history)
    Enum.each(world.writers, &GenServer.stop/1)
    Faults.restore(world)
    log = read(world, :read_committed)
    lasts = log |> Map.new(&{{&1.topic, &1.partition}, &1}) |> Map.values()

    for group <- Map.keys(world.members),
        do: holds_within?(fn -> Enum.all?(lasts, &Board.read?(board, group, &1)) end, @patience)

    for group <- world.groups,
        not holds_within?(fn -> uncommitted(world, group) == [] end, @patience),
        do: Board.complain(board, :uncommitted, %{group: group, ends: uncommitted(world, group)})

    world.members |> Map.values() |> Enum.concat() |> Enum.each(&GenServer.stop/1)

    unless holds_within?(fn -> Resources.sample().sockets <= sockets end, @patience),
      do: Board.complain(board, :leak, %{sockets: Resources.sample().sockets - sockets})

    log
  end

  defp uncommitted(world, group) do
    ends = Enum.flat_map(World.topics(world), &Java.Admin.end_offsets(world.cluster, &1))
    ends -- Map.to_list(Java.Admin.committed_offsets(world.cluster, group))
  end

  defp judge(world, log, options) do
    commits = Commits.events(world.cluster)
    events = Enum.sort_by(History.events(world.history) ++ commits, &elem(&1, 0))
    report = History.check(events, log, progress_within: options.progress_within)
    count_results(world.board, events)
    complaints = Enum.group_by(Board.complaints(world.board), &elem(&1, 0), &elem(&1, 1))

    Map.merge(report, %{
      anomalies: Map.merge(report.anomalies, complaints),
      groups: world.groups,
      records: length(log),
      aborted: length(read(world, :read_uncommitted)) - length(log),
      commits: length(commits),
      seeks: Enum.count(events, &match?({_time, {:seeking, _consumer, _tp, _offset}}, &1))
    })
  end

  # The checker takes a send without a result as unknown, but our producers owe exactly one.
  defp count_results(board, events) do
    counts = Enum.frequencies(for {_time, {:sent, value, _result}} <- events, do: value)

    for {_time, {:sending, _writer, [value]}} <- events,
        counts[value] != 1,
        do: Board.complain(board, :result_count, %{value: value, results: counts[value] || 0})
  end

  defp read(world, isolation),
    do: Enum.flat_map(World.topics(world), &Java.read(world.cluster, &1, isolation: isolation))

  defp holds_within?(check, timeout) do
    eventually(check, timeout)
  rescue
    ExUnit.AssertionError -> false
  end

  defp now, do: System.monotonic_time(:millisecond)
end
