defmodule KafkaClient.Test.Java.Admin do
  @moduledoc """
  The Java admin client. Targets and `properties:` are as in `KafkaClient.Test.Java`, and `tp` is
  `{topic, partition}`. Changes to topics and leaders return once they show. Configs, quotas, ACLs
  and users reach the brokers a moment after the call returns.
  """

  alias KafkaClient.Test.Java.Bridge

  @doc """
  Creates a topic. Options: `:partitions` (1), `:replication_factor` (up to 3), `:configs`, or
  `:replicas`, a list of broker ids for each partition with its leader first.
  """
  def create_topic(target, topic, options \\ []) do
    {configs, options} = Keyword.pop(options, :configs, %{})
    allowed = [partitions: 1, replication_factor: -1, replicas: nil]

    call(
      target,
      :create_topic,
      [topic: topic, configs: Bridge.strings(configs)],
      options,
      allowed
    )
  end

  @doc "Deletes a topic."
  def delete_topic(target, topic, options \\ []),
    do: call(target, :delete_topic, [topic: topic], options)

  @doc "Grows a topic to `total` partitions."
  def add_partitions(target, topic, total, options \\ []),
    do: call(target, :add_partitions, [topic: topic, total: total], options)

  @doc "A `%{partition:, leader:, replicas:, isr:}` for each partition. `leader` may be `nil`."
  def describe_topic(target, topic, options \\ []),
    do: call(target, :describe_topic, [topic: topic], options)

  @doc "The id of a partition's leader, or `nil`."
  def leader(target, {topic, partition}, options \\ []),
    do: Enum.at(describe_topic(target, topic, options), partition).leader

  @doc "Makes a broker the leader. If it is no replica, it takes the place of the last one."
  def move_leader(target, tp, broker, options \\ []),
    do: call(target, :move_leader, [tp: tp, broker: broker], options)

  @doc "Elects a replica that is out of sync to lead a partition that has no leader."
  def elect_unclean(target, tp, options \\ []),
    do: call(target, :elect_unclean, [tp: tp], options)

  @doc "Deletes the records before `offset`."
  def delete_records(target, tp, offset, options \\ []),
    do: call(target, :delete_records, [tp: tp, offset: offset], options)

  @doc "The high watermark of each partition, as `%{tp => offset}`."
  def end_offsets(target, topic, options \\ []),
    do: call(target, :end_offsets, [topic: topic], options)

  @doc "Sets configs of `{:topic, name}`, `{:broker, id}` or `{:group, name}`."
  def alter_configs(target, {type, name}, configs, options \\ []),
    do:
      call(
        target,
        :alter_configs,
        [type: type, name: "#{name}", configs: Bridge.strings(configs)],
        options
      )

  @doc """
  Sets quotas, as in `set_quotas(c, %{"client-id" => "a"}, %{"consumer_byte_rate" => 1024})`.
  """
  def set_quotas(target, entity, quotas, options \\ []),
    do: call(target, :set_quotas, [entity: entity, quotas: Bridge.strings(quotas)], options)

  @doc """
  Adds ACLs, as in `create_acls(c, "User:ann", {:topic, "orders"}, [:read, :describe])`.
  Options: `:permission` (`:allow` or `:deny`) and `:pattern` (`:literal` or `:prefixed`).
  """
  def create_acls(target, principal, {type, name}, operations, options \\ []) do
    acls = [principal: principal, type: type, name: name, operations: operations]
    call(target, :create_acls, acls, options, permission: :allow, pattern: :literal)
  end

  @doc "Removes all ACLs of a principal."
  def delete_acls(target, principal, options \\ []),
    do: call(target, :delete_acls, [principal: principal], options)

  @doc "Creates or changes a user for SCRAM-SHA-256 and SCRAM-SHA-512. Option: `:iterations`."
  def put_scram_user(target, user, password, options \\ []),
    do: call(target, :put_scram_user, [user: user, password: password], options, iterations: 4096)

  @doc "A group's commits, as `%{tp => offset}`."
  def committed_offsets(target, group, options \\ []),
    do: call(target, :committed_offsets, [group: group], options)

  @doc "Commits `%{tp => offset}` for a group that has no members."
  def set_offsets(target, group, offsets, options \\ []),
    do: call(target, :set_offsets, [group: group, offsets: Map.to_list(offsets)], options)

  @doc """
  Returns `%{state:, type:, assignor:, members: [%{id:, client_id:, instance_id:, assignment: [tp]}]}`,
  with a state like `:stable` and the type `:classic` or `:consumer`. An unknown group is `:dead`.
  """
  def describe_group(target, group, options \\ []),
    do: call(target, :describe_group, [group: group], options)

  @doc "The id of a group's coordinator."
  def coordinator(target, group, options \\ []),
    do: leader(target, offsets_partition(target, group, options), options)

  @doc "Makes a broker the group's coordinator."
  def move_coordinator(target, group, broker, options \\ []),
    do: move_leader(target, offsets_partition(target, group, options), broker, options)

  defp offsets_partition(target, group, options),
    do: call(target, :offsets_partition, [group: group], options)

  defp call(target, operation, arguments, options, allowed \\ []) do
    # A short request timeout moves on from a frozen broker well within the call's minute.
    defaults = %{"request.timeout.ms" => 10_000}
    Bridge.call(operation, arguments ++ Bridge.arguments(target, options, allowed, defaults))
  end
end
