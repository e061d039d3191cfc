defmodule Bench.Contenders.Wire do
  @moduledoc "The cost of fetching alone: a program that only fetches, checks CRCs and copies bytes once."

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
  def settings(_mode, _cell), do: []

  @impl true
  def consume(%{cell: %{data: data}} = job, sink, _group) do
    partitions = if data.only_partition, do: [data.only_partition], else: 0..(data.partitions - 1)
    args = [Job.server(job), job.topic | Enum.map(partitions, &Integer.to_string/1)]
    port = Port.open({:spawn_executable, @program}, [:binary, args: args, line: 100])
    Port.connect(port, spawn_link(fn -> report(sink) end))
  end

  defp report(sink) do
    receive do
      {_port, {:data, {:eol, line}}} ->
        [partition, offset, count] = line |> String.split(" ") |> Enum.map(&String.to_integer/1)
        Sink.consumed(sink, partition, offset, count)
    end

    report(sink)
  end
end
