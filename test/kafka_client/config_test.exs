defmodule KafkaClient.ConfigTest do
  use ExUnit.Case, async: true

  import ExUnit.CaptureLog

  alias KafkaClient.Config

  defp consumer!(params, opts \\ []),
    do: Config.new!(:consumer, opts ++ [servers: ["localhost:1"], consumer_params: params])

  test "values are strings, atoms, numbers, booleans or lists, and nil is unset" do
    params = %{
      "auto.offset.reset" => :LATEST,
      "check.crcs" => false,
      "client.id" => ~c"billing",
      "fetch.min.bytes" => "10",
      "fetch.max.bytes" => 1.0e6,
      "isolation.level" => nil,
      "partition.assignment.strategy" => [:sticky, "range"],
      "max.poll.records": 10
    }

    assert is_reference(consumer!(params, group_id: "g"))
    assert is_reference(consumer!([{"max.poll.records", 10}]))
  end

  test "a wrong value raises, naming the key and what is allowed" do
    for {params, message} <- [
          {%{"max.poll.records" => 0}, ~r/max.poll.records must be an integer from 1 .* got "0"/},
          {%{"client.id" => {:a, :b}}, ~r/client.id must be a string, an atom/},
          {%{"client.id" => <<255>>}, ~r/client.id must be valid UTF-8/},
          {%{1 => 2}, ~r/keys of :consumer_params must be strings/},
          {"a=b", ~r/:consumer_params must be a map/}
        ] do
      assert_raise ArgumentError, message, fn -> consumer!(params) end
    end
  end

  test "servers and the group id are checked" do
    for {opts, message} <- [
          {[servers: []], ~r/:servers must be a list/},
          {[servers: [{"kafka", 9092}]], ~r/:servers must be a list/},
          {[servers: ["kafka"]], ~r/a server must be "host:port"/},
          {[group_id: ""], ~r/group id is empty/},
          {[group_id: 1], ~r/:group_id must be a string/}
        ] do
      assert_raise ArgumentError, message, fn -> consumer!(%{}, opts) end
    end
  end

  test "overrides and unknown keys are warnings" do
    params = %{
      "bootstrap.servers" => "no port",
      "group.id" => "",
      "enable.auto.commit" => true,
      "value.deserializer" => "org.apache.kafka.common.serialization.StringDeserializer",
      "max.pol.records" => 1
    }

    log = capture_log(fn -> consumer!(params) end)

    for key <- ~w(bootstrap.servers group.id enable.auto.commit value.deserializer),
        do: assert(log =~ "#{key} cannot be overridden")

    assert log =~ ~s(the nearest known key is "max.poll.records")
  end
end
