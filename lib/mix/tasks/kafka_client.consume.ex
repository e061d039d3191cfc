defmodule Mix.Tasks.KafkaClient.Consume do
  @shortdoc "Prints a Kafka topic"

  @moduledoc """
  Prints the records of one or more topics. It joins no group and commits nothing.

      mix kafka_client.consume orders --servers kafka-1:9092,kafka-2:9092

  Each line has the topic, partition and offset, then the key, the value and any headers as Elixir
  terms. It exits once it has printed all that the topics held when it started.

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

  alias KafkaClient.Consumer.Poller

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
    records = topics |> stream(options) |> records(options)
    if options[:values], do: print_values(records), else: Enum.each(records, &print/1)
  catch
    :exit, %KafkaClient.Error{message: message} -> Mix.raise(message)
  end

  defp stream(topics, options) do
    start = position(Keyword.get(options, :from, "earliest"))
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
      {:error, _} -> text
    end
  end

  defp param(text) do
    case String.split(text, "=", parts: 2) do
      [key, value] -> {key, value}
      _ -> Mix.raise("--param must be key=value")
    end
  end

  defp records(notifications, options) do
    records =
      notifications
      |> Stream.transform(false, &until_caught_up(&1, &2, options[:follow]))
      |> Stream.each(&Poller.ack/1)

    if options[:count], do: Stream.take(records, options[:count]), else: records
  end

  defp until_caught_up({:record, record}, assigned?, _follow?), do: {[record], assigned?}
  defp until_caught_up({:assigned, _}, _assigned?, _follow?), do: {[], true}
  defp until_caught_up(_other, assigned?, true), do: {[], assigned?}
  defp until_caught_up(:caught_up, true, _follow?), do: {:halt, true}

  defp until_caught_up(:caught_up, false, _follow?),
    do: Mix.raise("There is nothing of that name")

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
