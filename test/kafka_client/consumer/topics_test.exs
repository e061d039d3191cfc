defmodule KafkaClient.Consumer.TopicsTest do
  # It gives the whole VM a new count of names for a while.
  use ExUnit.Case, async: false

  alias KafkaClient.Consumer.Topics

  test "names are shared up to a limit, and all stay as they are" do
    names = for n <- 1..1100, do: "topics-test-#{n}"
    count = :persistent_term.get(Topics)
    :persistent_term.put(Topics, :atomics.new(1, []))
    on_exit(fn -> :persistent_term.put(Topics, count) end)

    assert Enum.map(names, &Topics.share/1) == names
    shared? = &:erts_debug.same(Topics.share(:binary.copy(&1)), Topics.share(:binary.copy(&1)))
    assert Enum.filter(names, shared?) == Enum.take(names, 1000)
  end
end
