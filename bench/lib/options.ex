defmodule Bench.Options do
  @moduledoc """
  Usage: make bench ARGS="[NAME...] [OPTION...]"

  A NAME is a suite (headline, the default, or wide) or a cell. Lists take commas.

    --list             Print the selected cells and their contenders
    --contender LIST   Run only these contenders
    --size LIST        Run only the cells with these value sizes, in bytes
    --rounds N         Fresh VMs for each contender (3)
    --window MS        Time measured in each round (800)
    --warmup MS        Time before that (mostly 300; the Java port 10000)
    --scale FACTOR     Multiply the size of the seeded backlogs
    --set KEY=VALUE    Change a setting of every selected contender; may be repeated
    --out FILE         Where the results go, with a .md and an .svg beside them
    --render FILE      Write the .md and the .svg of a results file again, for the selection
    --keep FILE        Seed the selected cells, describe the broker in FILE, and wait
    --attach FILE      Use the broker that --keep described
    --perf FILE        Record one contender in one cell with perf
  """

  alias Bench.{Cell, Contender, Suites}

  @usage @moduledoc

  @switches [
    help: :boolean,
    list: :boolean,
    contender: :keep,
    size: :keep,
    rounds: :integer,
    window: :integer,
    warmup: :integer,
    scale: :float,
    set: :keep,
    out: :string,
    render: :string,
    keep: :string,
    attach: :string,
    perf: :string
  ]

  # Smaller topics are there to be read to their end, not to fill a window.
  @min_backlog 1000

  @spec usage() :: String.t()
  def usage, do: @usage

  @spec parse!([String.t()]) :: keyword
  def parse!(argv) do
    {given, names} = OptionParser.parse!(argv, strict: @switches)

    for {key, value} <- Keyword.take(given, [:rounds, :window, :warmup, :scale]),
        value <= 0,
        do: Mix.raise("--#{key} must be above 0")

    [window: 800, scale: 1, out: Path.join(Mix.Project.build_path(), "bench/results.term")]
    |> Keyword.merge(given)
    |> Keyword.merge(
      names: Enum.flat_map(names, &String.split(&1, ",")),
      contender: Enum.map(list(given, :contender), &pick!(&1, Contender.names(), "contender")),
      size: Enum.map(list(given, :size), &pick!(&1, sizes(), "size")),
      set: Enum.map(Keyword.get_values(given, :set), &setting!/1)
    )
  rescue
    error in OptionParser.ParseError -> Mix.raise(Exception.message(error))
  end

  @doc "The selected cells, cut down to the selected contenders. `suites` stand in for no name."
  @spec cells(keyword, [String.t()]) :: [Cell.t()]
  def cells(options, suites \\ ["headline"]) do
    names = with [] <- options[:names], do: suites

    for cell <- names |> Enum.flat_map(&named!/1) |> Enum.uniq(),
        chosen?(cell.data.size, options[:size]),
        contenders = Enum.filter(cell.contenders, &chosen?(&1, options[:contender])),
        contenders != [] do
      rounds = options[:rounds] || if(options[:perf], do: 1, else: cell.rounds)
      %{cell | contenders: contenders, rounds: rounds, data: scale(cell.data, options[:scale])}
    end
  end

  defp named!("headline"), do: Suites.headline()
  defp named!("wide"), do: Suites.wide()

  defp named!(name) do
    pick!(name, ["headline", "wide" | Enum.map(all_cells(), & &1.name)], "suite or cell")
    Enum.filter(all_cells(), &(&1.name == name))
  end

  defp all_cells, do: Suites.headline() ++ Suites.wide()
  defp sizes, do: all_cells() |> Enum.map(& &1.data.size) |> Enum.sort()

  defp chosen?(value, choices), do: choices == [] or value in choices

  defp scale(%{records: records} = data, _factor) when records <= @min_backlog, do: data
  defp scale(data, factor), do: %{data | records: ceil(data.records * factor)}

  defp list(given, key),
    do: given |> Keyword.get_values(key) |> Enum.flat_map(&String.split(&1, ",", trim: true))

  defp pick!(text, choices, what) do
    Enum.find(choices, &("#{&1}" == text)) ||
      Mix.raise("unknown #{what} #{text}; there are #{Enum.join(Enum.uniq(choices), ", ")}")
  end

  # Settings are options of the clients, which take integers and atoms.
  defp setting!(text) do
    case String.split(text, "=", parts: 2) do
      [key, value] -> {String.to_atom(key), setting_value(value)}
      _ -> Mix.raise("--set takes KEY=VALUE, not #{text}")
    end
  end

  defp setting_value(text) do
    case Integer.parse(text) do
      {integer, ""} -> integer
      _ -> String.to_atom(text)
    end
  end
end
