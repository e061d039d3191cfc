defmodule KafkaClient.Test.Events do
  @moduledoc "Waiting for a consumer's telemetry events."

  import ExUnit.Callbacks

  @doc "From now on the caller gets `{:event, pid, name, measurements, metadata}` for these events."
  def watch_events(names) do
    id = make_ref()
    events = for name <- names, do: [:kafka_client, :consumer | List.wrap(name)]
    :ok = apply(:telemetry, :attach_many, [id, events, &__MODULE__.forward_event/4, self()])
    on_exit(fn -> apply(:telemetry, :detach, [id]) end)
  end

  @doc false
  def forward_event([:kafka_client, :consumer | name], measurements, metadata, test),
    do: send(test, {:event, self(), name, measurements, metadata})
end
