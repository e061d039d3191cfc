defmodule KafkaClient.Test.Ports do
  @moduledoc "Free loopback ports."

  # Below the ephemeral range, so no outgoing connection takes the port of a stopped broker.
  @range 12_000..32_000

  @doc """
  Returns a TCP port on which nothing listens, and keeps other suites off it until the caller ends.
  The claim is a UDP socket of the same number.
  """
  def reserve do
    port = Enum.random(@range)

    with {:ok, _claim} <- :gen_udp.open(port, ip: :loopback, active: false),
         {:ok, probe} <- :gen_tcp.listen(port, ip: :loopback) do
      :gen_tcp.close(probe)
      port
    else
      {:error, :eaddrinuse} -> reserve()
    end
  end
end
