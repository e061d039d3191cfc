defmodule KafkaClient.Test.Kcat do
  @moduledoc """
  librdkafka, through kcat, as a second independent writer, reader and group member.

  Targets, records and events are those of `KafkaClient.Test.Java`, and `properties:` holds
  librdkafka's settings. Keys and values are binary-safe. kcat prints headers as text, so a header
  that is read must have no comma, and its name no `=`.
  """

  use GenServer, restart: :temporary

  alias KafkaClient.Test.{Cluster, OsProcess}

  # Separators that no test's data contains.
  @record "<5f1c9e:record>"
  @field "<5f1c9e:field>"
  @format "#{@record}%t %p %o %T %K %S %h#{@field}%k%s"

  @doc """
  Writes records, each a value or a map of `:key` and `:value`; what is empty is sent as null.
  Options, for all of them: `:partition`, `:compression` and `:headers`.
  """
  def produce(target, topic, records, options \\ []) do
    options =
      Keyword.validate!(options, partition: -1, compression: :none, headers: [], properties: %{})

    file = Path.join(OsProcess.scratch_directory(), "records")
    File.write!(file, Enum.map(records, &input/1))
    headers = Enum.flat_map(options[:headers], fn {key, value} -> ["-H", "#{key}=#{value}"] end)

    args =
      ~w(-P -Z -t #{topic} -p #{options[:partition]} -z #{options[:compression]} -D #{@record} -K #{@field})

    OsProcess.run!(
      "kcat",
      settings(target, options, %{"enable.idempotence" => true}) ++
        args ++ headers ++ ["-l", file]
    )

    :ok
  end

  @doc "Reads the committed records of a topic to its end, in order of partition and offset."
  def read(target, topic, options \\ []) do
    settings = settings(target, options, %{"check.crcs" => true, "fetch.wait.max.ms" => 10})

    output =
      OsProcess.run!("kcat", settings ++ ~w(-C -e -q -o beginning -t #{topic} -f) ++ [@format])

    {events, ""} = parse(output, [])
    Enum.sort_by(for({:records, [record]} <- events, do: record), & &1.partition)
  end

  @doc "Joins a group, until `close/1` or the caller's end. The caller gets `{member, event}`."
  def member(target, group, topics, options \\ []) do
    defaults = %{
      "auto.offset.reset" => "earliest",
      "auto.commit.interval.ms" => 100,
      "heartbeat.interval.ms" => 200
    }

    args =
      settings(target, options, defaults) ++ ["-u", "-E", "-f", @format, "-G", group | topics]

    {:ok, member} = GenServer.start_link(__MODULE__, {self(), args})
    member
  end

  @doc "The partitions that a member owns now, sorted."
  def assignment(member), do: GenServer.call(member, :assignment)

  @doc "Has a member commit and leave."
  def close(member), do: GenServer.call(member, :close, :infinity)

  @impl true
  def init({owner, args}) do
    Process.monitor(owner)
    {:ok, %{owner: owner, kcat: OsProcess.open("kcat", args), buffer: "", owned: []}}
  end

  @impl true
  def handle_call(:assignment, _from, state), do: {:reply, Enum.sort(state.owned), state}

  def handle_call(:close, _from, state) do
    OsProcess.signal(state.kcat, "TERM")
    {0, output} = OsProcess.await(state.kcat, 60_000)
    {:stop, :normal, :ok, report(state, output)}
  end

  @impl true
  def handle_info({_port, {:data, output}}, state), do: {:noreply, report(state, output)}

  def handle_info({_port, {:exit_status, status}}, state),
    do: {:stop, {:kcat_exited, status}, state}

  def handle_info({:DOWN, _monitor, :process, _owner, _reason}, state),
    do: {:stop, :normal, state}

  defp report(state, output) do
    {events, buffer} = parse(state.buffer <> output, [])
    Enum.each(events, &send(state.owner, {self(), &1}))

    owned =
      Enum.reduce(events, state.owned, fn
        {:assigned, partitions}, owned -> owned ++ partitions
        {:unassigned, partitions}, owned -> owned -- partitions
        _other, owned -> owned
      end)

    %{state | buffer: buffer, owned: owned}
  end

  # librdkafka logs from its own threads, which would land in the middle of a record.
  defp settings(target, options, defaults) do
    properties = defaults |> Map.put("log_level", 0) |> Map.merge(options[:properties] || %{})

    [
      "-b",
      Enum.join(Cluster.servers(target), ","),
      "-m",
      "60" | Enum.flat_map(properties, fn {k, v} -> ["-X", "#{k}=#{v}"] end)
    ]
  end

  defp input(%{} = record), do: [record[:key] || "", @field, record[:value] || "", @record]
  defp input(value), do: input(%{value: value})

  defp parse(output, events) do
    case next(output) do
      {new, rest} -> parse(rest, new ++ events)
      _incomplete -> {Enum.reverse(events), output}
    end
  end

  defp next(@record <> output) do
    with [head, body] <- :binary.split(output, @field),
         [topic | fields] = String.split(head, " ", parts: 7),
         {numbers, [headers]} = Enum.split(fields, 5),
         [partition, offset, timestamp, key_size, value_size] =
           Enum.map(numbers, &String.to_integer/1),
         {key, body} <- take(body, key_size),
         {value, rest} <- take(body, value_size) do
      record = %{topic: topic, partition: partition, offset: offset, timestamp: timestamp}

      {[{:records, [Map.merge(record, %{key: key, value: value, headers: headers(headers)})]}],
       rest}
    end
  end

  defp next(output),
    do: with([line, rest] <- :binary.split(output, "\n"), do: {notice(line), rest})

  defp take(bytes, -1), do: {nil, bytes}
  defp take(bytes, size) when byte_size(bytes) >= size, do: :erlang.split_binary(bytes, size)
  defp take(_bytes, _size), do: :incomplete

  defp headers(text) do
    for header <- String.split(text, ",", trim: true) do
      [key, value] = :binary.split(header, "=")
      {key, if(value != "NULL", do: value)}
    end
  end

  defp notice(line) do
    partitions =
      for [_, topic, n] <- Regex.scan(~r/(\S+) \[(\d+)\]/, line),
          do: {topic, String.to_integer(n)}

    cond do
      line =~ ~r/^% Group .*(: assigned:|incremental assignment)/ ->
        [{:assigned, Enum.sort(partitions)}]

      line =~ ~r/^% Group .*(: revoked:|incremental revoke)/ ->
        [{:unassigned, Enum.sort(partitions)}]

      line =~ "ERROR" ->
        [{:error, line}]

      true ->
        []
    end
  end
end
