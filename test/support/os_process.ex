defmodule KafkaClient.Test.OsProcess do
  @moduledoc "Programs and directories that end with the process that made them, or with the VM."

  defstruct [:port, :os_pid]

  @tether Path.join(__DIR__, "tether")

  @doc "Starts a program. Its output and exit status arrive as messages from `port`."
  def open(program, args) do
    args = [@tether, executable!(program) | args]
    options = [:binary, :exit_status, :stderr_to_stdout, args: args]
    port = Port.open({:spawn_executable, "/bin/sh"}, options)
    {:os_pid, os_pid} = Port.info(port, :os_pid)
    # The tether waits for this line, so that a quick program cannot end before its id is known.
    Port.command(port, "\n")
    %__MODULE__{port: port, os_pid: os_pid}
  end

  @doc "Runs a program to its end and returns its output. Raises if it fails."
  def run!(program, args, timeout \\ 120_000) do
    case await(open(program, args), timeout) do
      {0, output} -> output
      {status, output} -> raise "#{program} ended with #{status}:\n#{output}"
    end
  end

  @doc "Sends a signal, named as in `\"TERM\"`."
  def signal(%__MODULE__{os_pid: os_pid}, name) do
    System.cmd("sh", ["-c", "kill -#{name} #{os_pid}"], stderr_to_stdout: true)
    :ok
  end

  @doc "Waits for the program to end, and kills it after `timeout` ms without output."
  def await(%__MODULE__{port: port} = process, timeout, output \\ []) do
    receive do
      {^port, {:data, data}} -> await(process, timeout, [output | data])
      {^port, {:exit_status, status}} -> {status, IO.iodata_to_binary(output)}
    after
      timeout ->
        signal(process, "KILL")
        await(process, :infinity, [output | "(killed after #{timeout} ms)"])
    end
  end

  @doc "Makes a directory that is removed when the caller ends."
  def scratch_directory do
    name = "kafka_client-#{System.pid()}-#{System.unique_integer([:positive])}"
    directory = Path.join(System.tmp_dir!(), name)
    File.mkdir!(directory)
    # The pause lets programs that write there die first.
    janitor = ~S(read -r _; sleep 1; rm -rf "$0")

    Port.open({:spawn_executable, "/bin/sh"}, [
      :stderr_to_stdout,
      args: ["-c", janitor, directory]
    ])

    directory
  end

  @doc "Finds a program on PATH."
  def executable!(program) do
    System.find_executable(program) || raise "#{program} is not on PATH; `make setup` installs it"
  end
end
