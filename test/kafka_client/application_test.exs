defmodule KafkaClient.ApplicationTest do
  use ExUnit.Case, async: true

  import KafkaClient.Test.Endurance, only: [in_new_vm: 1]

  @after_compile KafkaClient.Test.Endurance

  test "no module is left to be loaded while a partition holds a batch" do
    unloaded =
      in_new_vm(fn ->
        Enum.reject(Application.spec(:kafka_client, :modules), &:erlang.module_loaded/1)
      end)

    assert unloaded == []
  end
end
