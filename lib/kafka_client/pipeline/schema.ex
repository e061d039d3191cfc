defmodule KafkaClient.Pipeline.Schema do
  @moduledoc false
  # The options that the GenStage and Broadway producers share.

  alias KafkaClient.Consumer.Settings
  alias KafkaClient.Options

  @shared [
    notify: [
      type: {:or, [:pid, :name]},
      doc: """
      A process that gets `{producer_pid, notification}` for `:assigned`, `:revoking`,
      `:unassigned` and `:caught_up`.
      """
    ],
    drain: [default: 5000],
    stuck_after: [
      doc: """
      When a partition's oldest record stays unacked for this many milliseconds, that is logged,
      and all that has been unacked for as long is delivered again.
      """
    ]
  ]

  @doc "`own` adds to the options, or changes their fields."
  @spec new(Options.schema()) :: Options.schema()
  def new(own), do: Settings.schema(Keyword.merge(@shared, own))
end
