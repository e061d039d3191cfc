defmodule KafkaClient.Test.Resources do
  @moduledoc "What the VM holds of the operating system, as Linux reports it."

  @doc """
  The counts of `:threads` and `:sockets`, and the resident `:memory` in bytes. The sockets of
  Erlang ports, which include the harness's own, are not counted.
  """
  def sample do
    [_, kilobytes] = Regex.run(~r/VmRSS:\s+(\d+)/, File.read!("/proc/self/status"))

    %{
      threads: length(File.ls!("/proc/self/task")),
      sockets: length(socket_descriptors() -- port_descriptors()),
      memory: String.to_integer(kilobytes) * 1024
    }
  end

  @doc "`sample/0`, once every process has dropped its garbage."
  def collected do
    Enum.each(Process.list(), &:erlang.garbage_collect/1)
    sample()
  end

  defp socket_descriptors do
    for name <- File.ls!("/proc/self/fd"),
        {:ok, "socket:" <> _inode} <- [File.read_link("/proc/self/fd/#{name}")],
        do: String.to_integer(name)
  end

  defp port_descriptors do
    for port <- Port.list(),
        Port.info(port, :name) in [name: ~c"tcp_inet", name: ~c"udp_inet"],
        {:ok, descriptor} <- [:inet.getfd(port)],
        do: descriptor
  end
end
