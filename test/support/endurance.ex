defmodule KafkaClient.Test.Endurance do
  @moduledoc """
  For tests that measure a whole VM. `use` it after `KafkaClient.Test.Case`: it lets the module's
  functions run in a new VM, where no other test's memory or work is counted.
  """

  alias KafkaClient.Test.Resources

  defmacro __using__(_options) do
    quote do
      import unquote(__MODULE__)
      @after_compile unquote(__MODULE__)
      @moduletag :endurance
    end
  end

  @doc false
  def __after_compile__(env, code), do: :persistent_term.put({__MODULE__, env.module}, code)

  @doc "Returns what `fun` does in a new VM, which then halts with whatever `fun` left running."
  def in_new_vm(fun) do
    {:module, module} = Function.info(fun, :module)
    with_new_vm(module, [], & &1.(fun))
  end

  @doc """
  Starts a VM with these flags for `erl`, and gives `work` a function that runs a function of
  `module` there. The VM halts afterwards.
  """
  def with_new_vm(module, flags, work) do
    code = :persistent_term.get({__MODULE__, module})
    args = Enum.map(flags, &to_charlist/1) ++ [~c"-pa" | :code.get_path()]
    options = %{connection: :standard_io, args: args, wait_boot: 60_000}
    {:ok, peer, _node} = :peer.start_link(options)
    call = &:peer.call(peer, &1, &2, &3, :infinity)
    {:module, _} = call.(:code, :load_binary, [module, ~c"nofile", code])
    {:ok, _started} = call.(Application, :ensure_all_started, [:kafka_client])
    call.(Logger, :configure, [[level: :none]])
    result = work.(&call.(:erlang, :apply, [&1, []]))
    :peer.stop(peer)
    result
  end

  @doc "Prints a line of the figures that docs/guarantees.md quotes."
  def figure(line), do: IO.puts("\n" <> line)

  defdelegate sample, to: Resources, as: :collected

  @doc "The most resident memory that the VM has ever had, in bytes."
  def peak_memory do
    [_, kilobytes] = Regex.run(~r/VmHWM:\s+(\d+)/, File.read!("/proc/self/status"))
    String.to_integer(kilobytes) * 1024
  end

  @doc "The percentage of one core that the VM uses in the next `ms`."
  def cpu_percent(ms) do
    before = cpu_milliseconds()
    Process.sleep(ms)
    Float.round(100 * (cpu_milliseconds() - before) / ms, 1)
  end

  def megabytes(bytes), do: "#{round(bytes / 1.0e6)} MB"

  # User and system time of all threads, which the kernel gives in hundredths of a second.
  defp cpu_milliseconds do
    fields = File.read!("/proc/self/stat") |> String.split(") ") |> List.last() |> String.split()
    10 * (String.to_integer(Enum.at(fields, 11)) + String.to_integer(Enum.at(fields, 12)))
  end
end
