defmodule Bench.Contenders.Wire do
  @moduledoc "A program outside the VM that does only what any consumer or producer must."

  @behaviour Bench.Contender

  alias Bench.{Job, Sink}

  @build ~w(build --quiet --release --locked --workspace --example wire)
  @program Path.expand("../../../target/release/examples/wire", __DIR__)

  @spec build() :: :ok
  def build do
    {_output, 0} = System.cmd("cargo", @build, into: IO.stream(:stderr, :line))
    :ok
  end

  @impl true
  def settings(:consume, _cell), do: []

  def settings(:produce, _cell),
    do: [sockets: 4, batch_bytes: 1_000_000, request_batches: 1, in_flight: 2]

  @impl true
  def consume(%{cell: %{data: data}} = job, sink, _group) do
    partitions = if data.only_partition, do: [data.only_partition], else: 0..(data.partitions - 1)

    start(job, partitions, fn [partition, offset, count] ->
      Sink.consumed(sink, partition, offset, count)
    end)
  end

  @impl true
  def flood(%{cell: %{data: data}, settings: settings} = job, sink) do
    caller = self()
    tuning = for {key, _default} <- settings(:produce, job.cell), do: settings[key]

    port =
      start(job, [data.partitions, data.size | tuning], fn
        [partition, count] -> Sink.produced(sink, partition, count)
        [sent] -> send(caller, {:sent, sent})
      end)

    fn ->
      Port.command(port, "\n")
      receive do: ({:sent, sent} -> sent)
    end
  end

  defp start(job, numbers, handle_line) do
    args =
      Enum.map(Enum.concat([job.contender.mode, Job.server(job), job.topic], numbers), &"#{&1}")

    port =
      Port.open({:spawn_executable, @program}, [:binary, :exit_status, args: args, line: 100])

    Port.connect(port, spawn_link(fn -> read(handle_line) end))
    port
  end

  defp read(handle_line) do
    receive do
      {_port, {:data, {:eol, line}}} ->
        line |> String.split(" ") |> Enum.map(&String.to_integer/1) |> handle_line.()
        read(handle_line)

      {_port, {:exit_status, status}} ->
        if status != 0, do: exit({:wire_failed, status})
    end
  end
end
