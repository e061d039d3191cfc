defmodule Mix.Tasks.KafkaClient.Consume do
  @shortdoc "Prints a Kafka topic"

  @moduledoc """
  Prints the records of one or more topics. It joins no group and commits nothing.

      mix kafka_client.consume orders --servers kafka-1:9092,kafka-2:9092

  Each line has the topic, partition and offset, then the key, the value and any headers as Elixir
  terms. It exits once it has printed all that the topics held when it started. Warnings go to
  standard error.

  ## Options

    * `--servers` - `host:port`, with commas between several. The default is `localhost:9092`.
    * `--partition` - read only this partition.
    * `--from` - `earliest` (the default), `latest`, an offset, or an ISO 8601 time such as
      `2027-01-01T00:00:00Z`.
    * `--count` - exit after this many records.
    * `--follow` - go on printing new records.
    * `--values` - print only each value's bytes and a newline, for a pipe.
    * `--param` - a Java consumer key as `key=value`. It may be repeated.
  """

  use Mix.Task

  alias KafkaClient.Consumer.{Poller, Subscriptions}

  @switches [
    servers: :string,
    partition: :integer,
    from: :string,
    count: :integer,
    follow: :boolean,
    values: :boolean,
    param: :keep
  ]

  @impl true
  def run(arguments) do
    {options, topics} = OptionParser.parse!(arguments, strict: @switches)
    if topics == [], do: Mix.raise("Name a topic, as in: mix kafka_client.consume orders")
    if options[:count] && options[:count] < 1, do: Mix.raise("--count must be at least 1")

    # Only this application, so that the project's own consumers stay out of their groups.
    Mix.Task.run("app.config")
    {:ok, _} = Application.ensure_all_started(:kafka_client)
    :logger.add_primary_filter(__MODULE__, {&divert_log/2, Process.group_leader()})

    start = options |> Keyword.get(:from, "earliest") |> String.trim() |> position()
    records = topics |> stream(start, options) |> records(topics, start, options)
    if options[:values], do: print_values(records), else: Enum.each(records, &print/1)
  catch
    :exit, %KafkaClient.Error{message: message} -> Mix.raise(message)
  after
    :logger.remove_primary_filter(__MODULE__)
  end

  # Logger writes to standard output, where its lines would pass for records.
  defp divert_log(%{msg: {:string, line}, meta: %{gl: leader}}, leader) do
    IO.puts(:stderr, line)
    :stop
  end

  defp divert_log(_event, _leader), do: :ignore

  defp stream(topics, start, options) do
    params = options |> Keyword.get_values(:param) |> Map.new(&param/1)

    KafkaClient.Consumer.Stream.new(
      servers: [Keyword.get(options, :servers, "localhost:9092")],
      subscriptions: for(topic <- topics, do: {topic, options[:partition] || :all, start}),
      # Looking at a misspelt topic must not create it.
      consumer_params: Map.put_new(params, "allow.auto.create.topics", false)
    )
  rescue
    error in ArgumentError -> Mix.raise(error.message)
  end

  defp position(text) do
    case DateTime.from_iso8601(text) do
      {:ok, time, _offset} -> {:timestamp, DateTime.to_unix(time, :millisecond)}
      {:error, _} -> Subscriptions.position!(text)
    end
  rescue
    ArgumentError ->
      Mix.raise("--from must be earliest, latest, an offset or an ISO 8601 time with its zone")
  end

  defp param(text) do
    case String.split(text, "=", parts: 2) do
      [key, value] -> {key, value}
      _ -> Mix.raise("--param must be key=value")
    end
  end

  defp records(notifications, topics, start, options) do
    notifications =
      if options[:follow],
        do: notifications,
        else: until_caught_up(notifications, topics, options)

    records =
      notifications
      |> Stream.flat_map(&for({:record, record} <- [&1], do: record))
      |> Stream.each(&Poller.ack/1)
      # An offset past a partition's end resets it to its beginning.
      |> Stream.reject(&match?({:offset, first} when &1.offset < first, start))

    if options[:count], do: Stream.take(records, options[:count]), else: records
  end

  defp until_caught_up(notifications, topics, options) do
    Stream.transform(notifications, Enum.map(topics, &String.trim/1), fn
      {:assigned, partitions}, wanted -> {[], found!(wanted, partitions, options)}
      :caught_up, wanted -> {:halt, found!(wanted, [], options)}
      notification, wanted -> {[notification], wanted}
    end)
  end

  defp found!(topics, partitions, options) do
    partition = if options[:partition], do: " partition #{options[:partition]}"

    for topic <- topics,
        not List.keymember?(partitions, topic, 0),
        do: Mix.raise("Cannot find topic #{topic}#{partition}")
  end

  defp print(record) do
    headers = if record.headers == [], do: [], else: [record.headers]
    terms = Enum.map_join([record.key, record.value | headers], " ", &show/1)
    IO.puts("#{record.topic}/#{record.partition}@#{record.offset} #{terms}")
  end

  defp show(term), do: inspect(term, limit: :infinity, printable_limit: :infinity)

  # As Latin-1, standard output passes every byte through unchanged.
  defp print_values(records) do
    encoding = Keyword.fetch!(:io.getopts(), :encoding)
    :ok = :io.setopts(encoding: :latin1)

    try do
      Enum.each(records, &IO.binwrite([&1.value || "", ?\n]))
    after
      :io.setopts(encoding: encoding)
    end
  end
end
