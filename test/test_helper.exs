alias KafkaClient.Test.Cluster.Distribution

missing_libraries =
  for library <- [:telemetry, :gen_stage, :broadway, :broadway_kafka],
      not match?({:ok, _started}, Application.ensure_all_started(library)),
      do: library

# Filters match a tag's value exactly, so each release after the one under test is listed.
newer_kafkas =
  for major <- 2..4,
      minor <- 0..9,
      release = "#{major}.#{minor}.0",
      Version.compare(release, Distribution.version()) == :gt,
      Version.compare(release, Distribution.newest()) != :gt,
      do: {:min_kafka, "#{major}.#{minor}"}

ExUnit.start(
  exclude: [:slow] ++ missing_libraries ++ newer_kafkas,
  assert_receive_timeout: 30_000,
  timeout: 240_000,
  capture_log: true
)
