defmodule Bench.Contenders.Brod do
  @moduledoc "brod's group subscriber, given one message or one message set at a time."

  @behaviour Bench.Contender
  @compile {:no_warn_undefined, :brod}

  alias Bench.{Job, Sink}

  # Committing each message would double brod's work, so single messages commit only this often.
  @commit_every 1000

  @impl true
  def settings(mode, cell) do
    # By default an empty fetch returns at once, and the consumer then sleeps for a second.
    [max_bytes: max_bytes(mode, cell), prefetch_count: 10_000, min_bytes: 1, sleep_timeout: 0]
  end

  @doc "The best fetch size. Small ones keep the heaps small, unless each round trip is dear."
  @spec max_bytes(:message | :message_set, Bench.Cell.t()) :: pos_integer
  def max_bytes(_mode, %{listener: :delayed}), do: 1_048_576
  def max_bytes(_mode, %{data: %{size: size}}) when size > 5000, do: 2_097_152
  def max_bytes(:message, _cell), do: 131_072
  def max_bytes(:message_set, %{data: %{size: size}}) when size < 1000, do: 131_072
  def max_bytes(:message_set, %{data: %{size: 1000}}), do: 524_288
  def max_bytes(:message_set, _cell), do: 1_048_576

  @impl true
  def consume(job, sink, group) do
    heartbeat =
      for ms <- List.wrap(job.cell.heartbeat_ms), do: {:heartbeat_rate_seconds, div(ms, 1000)}

    {:ok, _} =
      :brod.start_link_group_subscriber_v2(%{
        client: start_client(job),
        group_id: group,
        topics: [job.topic],
        cb_module: __MODULE__,
        init_data: sink,
        message_type: job.contender.mode,
        consumer_config: [begin_offset: :earliest] ++ job.settings,
        group_config: [rejoin_delay_seconds: 0] ++ heartbeat
      })
  end

  @spec start_client(Job.t()) :: atom
  def start_client(job) do
    name = Job.client_name()
    {:ok, _} = :brod.start_link_client([Job.endpoint(job)], name, client_config(job))
    name
  end

  @spec client_config(Job.t()) :: keyword
  def client_config(job) do
    case Job.ca_file(job) do
      nil -> []
      path -> [ssl: [verify: :verify_peer, cacertfile: String.to_charlist(path)]]
    end
  end

  @doc false
  @spec init(map, Sink.t()) :: {:ok, {Sink.t(), integer}}
  def init(%{partition: partition}, sink), do: {:ok, {sink, partition}}

  @doc false
  @spec handle_message(tuple, state) :: {:ok, :ack | :commit, state} when state: term
  def handle_message({:kafka_message_set, _topic, _, _end, messages}, {sink, partition} = state) do
    Sink.consumed(sink, partition, offset(hd(messages)), length(messages))
    {:ok, :commit, state}
  end

  def handle_message(message, {sink, partition} = state) do
    offset = offset(message)
    Sink.consumed(sink, partition, offset, 1)
    {:ok, if(rem(offset, @commit_every) == 0, do: :commit, else: :ack), state}
  end

  defp offset({:kafka_message, offset, _key, _value, _ts_type, _ts, _headers}), do: offset
end
