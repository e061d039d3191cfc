defmodule KafkaClient.Admin do
  @moduledoc """
  Manages topics and consumer groups.

      {:ok, admin} = KafkaClient.Admin.start_link(servers: ["localhost:9092"])
      :ok = KafkaClient.Admin.create_topics(admin, [{"orders", 12}])

  Calls run side by side, and each retries for up to `default.api.timeout.ms`. A failure is
  `{:error, message}`, and a malformed argument raises `ArgumentError`.
  [Administration](admin.md) has examples.
  """

  alias KafkaClient.Admin.{Arguments, Server}
  alias KafkaClient.{Client, Config, Options}

  @type option ::
          {:servers, [String.t()]}
          | {:admin_params, KafkaClient.params()}
          | {:name, GenServer.name()}

  @type group :: String.t()
  @type error :: {:error, String.t()}
  @type by_partition(value) :: %{KafkaClient.topic_partition() => value}

  @type topic_option ::
          {:partitions, pos_integer}
          | {:replication_factor, pos_integer}
          | {:configs, KafkaClient.params()}

  @type setting :: %{name: String.t(), value: String.t() | nil, is_default: boolean}

  @type description :: %{
          state: KafkaClient.consumer_state(),
          members: [{member_id :: String.t(), [KafkaClient.topic_partition()]}]
        }

  @typedoc "A timestamp stands for the first record from then on, or else the end."
  @type position ::
          KafkaClient.offset()
          | {:offset, KafkaClient.offset()}
          | {:timestamp, KafkaClient.timestamp()}
          | :earliest
          | :latest

  @type lag :: %{
          committed: KafkaClient.offset() | nil,
          end_offset: KafkaClient.offset(),
          lag: non_neg_integer | nil
        }

  @schema [
    servers: [type: :any, required: true, doc: ~s(Brokers to start from, as `"host:port"`.)],
    admin_params: [type: :any, doc: "A map of Java's admin client keys to their values."],
    name: [type: :name, doc: "A name for the process."]
  ]

  @doc "Runs an admin under a supervisor, with the options of `start_link/1`."
  @spec child_spec([option]) :: Supervisor.child_spec()
  def child_spec(options), do: Client.child_spec(__MODULE__, options)

  @doc """
  Starts an admin, even with the brokers down. A wrong option raises `ArgumentError`.

  #{Options.docs(@schema)}
  """
  @spec start_link([option]) :: GenServer.on_start()
  def start_link(options) do
    %{name: name} = Options.validate!(options, @schema)
    GenServer.start_link(Server, Config.new!(:admin, options), name: name)
  end

  @doc "Stops at once. Calls in progress exit."
  @spec stop(GenServer.server(), timeout) :: :ok | {:error, :not_found}
  def stop(server, timeout \\ :infinity), do: Client.stop(server, timeout)

  @doc "The topics' names, sorted, without Kafka's internal ones."
  @spec list_topics(GenServer.server()) :: [KafkaClient.topic()] | error
  def list_topics(server), do: with({:ok, topics} <- call(server, :list_topics), do: topics)

  @doc "Each topic's partitions."
  @spec describe_topics(GenServer.server(), [KafkaClient.topic()]) ::
          {:ok, %{KafkaClient.topic() => [KafkaClient.partition()]}} | error
  def describe_topics(server, topics),
    do: look_up(server, {:describe_topics, Arguments.names!(topics)})

  @doc "Each topic's settings. The value of a secret one is `nil`."
  @spec describe_topics_config(GenServer.server(), [KafkaClient.topic()]) ::
          {:ok, %{KafkaClient.topic() => [setting]}} | error
  def describe_topics_config(server, topics) do
    look_up(server, {:topic_configs, Arguments.names!(topics)}, fn settings ->
      for {name, value, default?} <- settings,
          do: %{name: name, value: value, is_default: default?}
    end)
  end

  @doc """
  Creates topics, and returns once they can be used. The broker's defaults fill in what is not
  given. If one topic fails, the others may have been created.
  """
  @spec create_topics(GenServer.server(), [
          KafkaClient.topic() | {KafkaClient.topic(), pos_integer | nil | [topic_option]}
        ]) :: :ok | error
  def create_topics(server, topics),
    do: change(server, {:create_topics, Arguments.new_topics!(topics)})

  @doc "Grows each topic to a total count of partitions, and returns once they can be used."
  @spec create_partitions(
          GenServer.server(),
          %{KafkaClient.topic() => pos_integer} | [{KafkaClient.topic(), pos_integer}]
        ) :: :ok | error
  def create_partitions(server, counts),
    do: change(server, {:create_partitions, Arguments.counts!(counts)})

  @doc "Deletes topics. If one fails, the others may have been deleted."
  @spec delete_topics(GenServer.server(), [KafkaClient.topic()]) :: :ok | error
  def delete_topics(server, topics),
    do: change(server, {:delete_topics, Arguments.names!(topics)})

  @doc "The offset after each partition's last replicated record, open transactions included."
  @spec list_end_offsets(GenServer.server(), [KafkaClient.topic_partition()]) ::
          {:ok, by_partition(KafkaClient.offset())} | error
  def list_end_offsets(server, partitions),
    do: look_up(server, {:list_offsets, Arguments.partitions!(partitions), :latest})

  @doc "The offset at which each partition's log starts."
  @spec list_earliest_offsets(GenServer.server(), [KafkaClient.topic_partition()]) ::
          {:ok, by_partition(KafkaClient.offset())} | error
  def list_earliest_offsets(server, partitions),
    do: look_up(server, {:list_offsets, Arguments.partitions!(partitions), :earliest})

  @doc "The consumer groups, sorted. Brokers before 2.6 list every state as `:unknown`."
  @spec list_consumer_groups(GenServer.server()) ::
          {:ok, [{group, KafkaClient.consumer_state()}]} | error
  def list_consumer_groups(server), do: call(server, :list_groups)

  @doc "Each group's state, and its members' partitions. A group that does not exist is `:dead`."
  @spec describe_consumer_groups(GenServer.server(), [group]) ::
          {:ok, %{group => description}} | error
  def describe_consumer_groups(server, groups) do
    look_up(server, {:describe_groups, Arguments.names!(groups)}, fn {state, members} ->
      %{state: state, members: members}
    end)
  end

  @doc "Deletes groups that have no members, and their offsets."
  @spec delete_consumer_groups(GenServer.server(), [group]) ::
          {:ok, %{group => :ok | error}} | error
  def delete_consumer_groups(server, groups),
    do: look_up(server, {:delete_groups, Arguments.names!(groups)})

  @doc "The next offset that each group will read, or `nil` where it has committed nothing."
  @spec list_consumer_group_offsets(GenServer.server(), %{
          group => [KafkaClient.topic_partition()]
        }) ::
          {:ok, %{group => by_partition(KafkaClient.offset() | nil)}} | error
  def list_consumer_group_offsets(server, groups),
    do: look_up(server, {:group_offsets, Arguments.group_partitions!(groups)}, &Map.new/1)

  @doc "Sets where a group reads next. The group must have no members, and need not exist."
  @spec alter_consumer_group_offsets(GenServer.server(), group, by_partition(position)) ::
          :ok | error
  def alter_consumer_group_offsets(server, group, positions),
    do: change(server, {:set_offsets, Arguments.name!(group), Arguments.positions!(positions)})

  @doc """
  How far a group is behind on each partition that it has a commit for or a member on. Without a
  commit, `:committed` and `:lag` are `nil`.
  """
  @spec consumer_group_lag(GenServer.server(), group) :: {:ok, by_partition(lag)} | error
  def consumer_group_lag(server, group) do
    look_up(server, {:lag, Arguments.name!(group)}, fn {committed, last} ->
      %{committed: committed, end_offset: last, lag: committed && max(last - committed, 0)}
    end)
  end

  defp look_up(server, request, shape \\ & &1) do
    with {:ok, pairs} <- call(server, request),
         do: {:ok, Map.new(pairs, fn {key, value} -> {key, shape.(value)} end)}
  end

  defp change(server, request), do: with({:ok, []} <- call(server, request), do: :ok)

  defp call(server, request) do
    with {:error, error} <- GenServer.call(server, request, :infinity),
         do: {:error, error.message}
  end
end
