# make chaos ARGS="--seed 7 --faults 50 --seconds 300 --default-timeouts --verbose"

alias KafkaClient.Test.Chaos

numbers = [seed: :integer, faults: :integer, seconds: :integer]
flags = [default_timeouts: :boolean, verbose: :boolean]
{given, []} = OptionParser.parse!(System.argv(), strict: numbers ++ flags)

options =
  [timeouts: if(given[:default_timeouts], do: :default, else: :short)] ++
    Keyword.put_new(Keyword.take(given, Keyword.keys(numbers)), :seed, :rand.uniform(1_000_000))

Logger.configure(level: if(given[:verbose], do: :debug, else: :none))
IO.puts("Seed #{options[:seed]}. Each line is a round, with the time that recovery took.")
{microseconds, report} = :timer.tc(fn -> Chaos.run(options) end)
recoveries = Enum.sort(report.recoveries)

left_out =
  for {group, need} <- Chaos.World.left_out(),
      do: "\nLeft out:   the group #{group}, which needs #{need}"

IO.puts("""

Seed:       #{options[:seed]}, with #{options[:timeouts]} timeouts
Groups:     #{Enum.join(report.groups, ", ")}#{left_out}
Rounds:     #{length(recoveries)}, in #{div(microseconds, 1_000_000)} s
Faults:     #{Enum.sum(Map.values(report.faults))} \
(#{Enum.map_join(Enum.sort(report.faults), ", ", fn {kind, count} -> "#{count} #{kind}" end)})
Records:    #{report.records}, in #{report.deliveries} deliveries, of which \
#{report.redeliveries} were repeats
Aborted:    #{report.aborted} more records
Commits:    #{report.commits}
Seeks:      #{report.seeks}
Recovery:   median #{Enum.at(recoveries, div(length(recoveries), 2))} ms, \
longest #{List.last(recoveries)} ms
Anomalies:  #{if report.anomalies == %{}, do: "none"}\
""")

for {kind, cases} <- report.anomalies,
    do: IO.puts("#{kind} (#{length(cases)}): #{inspect(Enum.take(cases, 5), pretty: true)}")

if report.anomalies != %{}, do: System.halt(1)
