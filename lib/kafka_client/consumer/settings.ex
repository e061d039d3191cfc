defmodule KafkaClient.Consumer.Settings do
  @moduledoc false
  # The options that every kind of consumer takes. They are checked in the caller of `start_link`,
  # so that a wrong one raises there and no process ever holds a secret.

  alias KafkaClient.{Config, Options, Params}
  alias KafkaClient.Consumer.Subscriptions

  @type t :: %{:config => reference, :subscriptions => reference, optional(atom) => term}

  @schema [
    servers: [
      type: :any,
      required: true,
      doc: ~S(Brokers to start from, as `["host:port", "[::1]:9092"]`.)
    ],
    subscriptions: [
      type: :any,
      required: true,
      doc: "What to read. See `t:KafkaClient.Consumer.Poller.subscription/0`."
    ],
    group_id: [
      type: :any,
      doc: "The group to join. Without one, the consumer reads everything and commits nothing."
    ],
    consumer_params: [type: :any, doc: "A map of [Java consumer keys](configuration.md)."],
    name: [type: :name, doc: "A name to register the process under."],
    commit_interval: [
      type: :positive_milliseconds,
      default: 5000,
      doc: "Milliseconds between commits of what is acked."
    ],
    poll_duration: [
      type: :positive_milliseconds,
      default: 10,
      doc: """
      The most milliseconds that a fetch waiting for new records may hold up a partition that has
      become ready for more.
      """
    ],
    drain: [
      type: :milliseconds,
      default: 0,
      doc: "Milliseconds that work in progress gets to finish when its partition is given up."
    ],
    max_unacked_records: [
      type: :count,
      default: 1000,
      doc: "A partition pauses when this many of its records are unacked, and resumes at half."
    ],
    max_unacked_bytes: [
      type: :count,
      default: 1_000_000,
      doc: "The same, for the bytes in their values."
    ],
    max_buffered_bytes: [
      type: :count,
      default: 64 * 1024 * 1024,
      doc: "The budget for what is fetched and not yet delivered. One large batch may exceed it."
    ],
    binaries: [
      type: {:in, [:copied, :shared]},
      default: :copied,
      doc: """
      With `:shared`, keys and values are parts of one binary per batch. That is faster, but a
      value that you keep also keeps the rest.
      """
    ],
    stuck_after: [
      type: :positive_milliseconds,
      default: 60_000,
      doc: "Milliseconds after which a missing ack is logged with its offset."
    ]
  ]

  @doc "The common options. `own` adds to them, or changes their fields."
  @spec schema(Options.schema()) :: Options.schema()
  def schema(own) do
    {changed, added} = Enum.split_with(own, fn {name, _} -> Keyword.has_key?(@schema, name) end)
    added ++ for {name, spec} <- @schema, do: {name, Keyword.merge(spec, changed[name] || [])}
  end

  @spec new!(term, Options.schema()) :: t
  def new!(options, schema) do
    options = Params.conceal(options)
    settings = Options.validate!(options, schema)

    settings
    |> Map.drop([:servers, :consumer_params])
    |> Map.put(:subscriptions, Subscriptions.new!(settings.subscriptions))
    |> Map.put(:config, Config.new!(:consumer, options))
  end
end
