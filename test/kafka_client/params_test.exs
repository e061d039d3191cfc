defmodule KafkaClient.ParamsTest do
  use ExUnit.Case, async: true

  alias KafkaClient.{Config, Params}

  test "params under a misspelt name are concealed in every form, and subscriptions are not" do
    for params <- [%{"sasl.password": "x"}, ["sasl.password": "x"], [{" SSL.key.password", "x"}]],
        do: assert(is_function(Params.conceal(admin_parms: params)[:admin_parms], 0))

    options = [subscriptions: [{"ssl.handshakes", 0}]]
    assert Params.conceal(options) == options
  end

  test "concealed options print no secret, and still configure a client" do
    secret = %{"sasl.password" => "hunter2"}
    opts = [servers: ["a:1"], admin_params: Map.put(secret, "client.id", {}), admin_parms: secret]
    concealed = Params.conceal(opts)

    assert Params.conceal(concealed) == concealed
    refute inspect(concealed) <> to_string(:io_lib.format(~c"~p", [concealed])) =~ "hunter2"
    assert_raise ArgumentError, ~r/client.id must/, fn -> Config.new!(:admin, concealed) end
  end
end
