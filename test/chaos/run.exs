# make chaos ARGS="--seed 7 --faults 50 --seconds 300 --verbose"

switches = [seed: :integer, faults: :integer, seconds: :integer, verbose: :boolean]
{options, []} = OptionParser.parse!(System.argv(), strict: switches)
{verbose?, options} = Keyword.pop(options, :verbose, false)
options = Keyword.put_new(options, :seed, :rand.uniform(1_000_000))

Logger.configure(level: if(verbose?, do: :debug, else: :none))
IO.puts("Seed #{options[:seed]}. Each line is a round, with the time that recovery took.")
report = KafkaClient.Test.Chaos.run(options)
recoveries = Enum.sort(report.recoveries)

IO.puts("""

Seed:       #{options[:seed]}
Faults:     #{Enum.sum(Map.values(report.faults))} \
(#{Enum.map_join(Enum.sort(report.faults), ", ", fn {kind, count} -> "#{count} #{kind}" end)})
Records:    #{report.records}, in #{report.deliveries} deliveries, of which \
#{report.redeliveries} were repeats
Commits:    #{report.commits}
Recovery:   median #{Enum.at(recoveries, div(length(recoveries), 2))} ms, \
longest #{List.last(recoveries)} ms
Anomalies:  #{if report.anomalies == %{}, do: "none"}\
""")

for {kind, cases} <- report.anomalies,
    do: IO.puts("#{kind} (#{length(cases)}): #{inspect(Enum.take(cases, 5), pretty: true)}")

if report.anomalies != %{}, do: System.halt(1)
