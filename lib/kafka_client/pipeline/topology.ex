defmodule KafkaClient.Pipeline.Topology do
  @moduledoc false
  # Fits a Broadway pipeline's options and our producer's to each other, before anything starts.

  alias KafkaClient.{Options, Params}
  alias KafkaClient.Consumer.Settings
  alias KafkaClient.Pipeline.Routes

  @typedoc "`:members` has each producer's settings, and `:stages` names all that come after them."
  @type plan :: %{id: reference, members: [Settings.t()], stages: [GenServer.name()]}

  @instance_id "group.instance.id"

  @doc "Takes Broadway's options as it has validated them, and returns them with the routing."
  @spec prepare!(module, keyword, term, Options.schema()) :: {plan, keyword}
  def prepare!(module, broadway, options, schema) do
    options = Params.conceal(options)
    given = Options.validate!(options, schema)
    limits = limits!(given, broadway)

    members =
      for settings <- members!(options, schema, broadway[:producer][:concurrency]),
          do: Map.merge(settings, limits)

    stages = Enum.map(stage_names(broadway), &process_name(module, broadway[:name], &1))
    {%{id: make_ref(), members: members, stages: stages}, route!(broadway, given.ordering)}
  end

  defp members!(options, schema, 1), do: [Settings.new!(options, schema)]

  defp members!(options, schema, count) do
    if options[:group_id] == nil do
      raise ArgumentError,
            "a producer :concurrency above 1 needs a :group_id, or each would read every record"
    end

    # Static members that share an id would fence each other.
    case List.keytake(Params.of_client!(:consumer, options), @instance_id, 0) do
      {{_key, id}, params} when is_binary(id) or is_atom(id) or is_integer(id) ->
        for index <- 0..(count - 1) do
          params = [{@instance_id, "#{String.trim(to_string(id))}-#{index}"} | params]
          Settings.new!(Keyword.put(options, :consumer_params, params), schema)
        end

      _dynamic ->
        List.duplicate(Settings.new!(options, schema), count)
    end
  end

  defp limits!(given, broadway) do
    batchers = Keyword.values(broadway[:batchers])
    largest = batchers |> Enum.map(&batch_size/1) |> Enum.max(fn -> 0 end)

    if given.max_unacked_records && given.max_unacked_records <= largest do
      raise ArgumentError,
            "the :max_unacked_records option must exceed the largest :batch_size, #{largest}, " <>
              "or every batch would wait for its timeout"
    end

    # A batch is in memory whatever its records weigh, so their count is what limits it.
    bytes = if batchers == [], do: 1_000_000, else: 64 * 1024 * 1024
    interval = broadway[:producer][:rate_limiting][:interval] || 0
    longest_wait = Enum.max([interval | Enum.map(batchers, & &1[:batch_timeout])])

    %{
      max_unacked_records: given.max_unacked_records || max(1000, room(broadway, given.ordering)),
      max_unacked_bytes: given.max_unacked_bytes || bytes,
      drain: given.drain || min(max(5000, 4000 + longest_wait), 0xFFFFFFFF),
      stuck_after: given.stuck_after || min(60_000 + longest_wait, 0xFFFFFFFF)
    }
  end

  # Delivery resumes at half the limit. That half holds what the processors have asked for of one
  # partition, the batches that are filling, and as many again that are being handled.
  defp room(broadway, ordering) do
    spread = fn stage -> if ordering == :partition, do: 1, else: concurrency(stage) end
    asked = for {_, stage} <- broadway[:processors], do: stage[:max_demand] * spread.(stage)
    batched = for {_, stage} <- broadway[:batchers], do: 2 * batch_size(stage) * spread.(stage)
    2 * Enum.sum(asked ++ batched)
  end

  # A batch that a function ends has no size that we could know.
  defp batch_size(batcher),
    do: if(is_integer(batcher[:batch_size]), do: batcher[:batch_size], else: batcher[:max_demand])

  defp concurrency(stage), do: stage[:concurrency] || System.schedulers_online() * 2

  defp route!(broadway, :none), do: broadway

  defp route!(broadway, ordering) do
    for kind <- [:processors, :batchers], reduce: broadway do
      broadway ->
        Keyword.put(broadway, kind, Enum.map(broadway[kind], &route!(&1, kind, ordering)))
    end
  end

  defp route!({name, stage}, kind, ordering) do
    if stage[:partition_by] do
      raise ArgumentError,
            "#{inspect(name)} in #{inspect(kind)} has a :partition_by, but ordering: " <>
              "#{inspect(ordering)} sets that. Remove it, or give the producer ordering: :none"
    end

    {name, Keyword.put(stage, :partition_by, &Routes.of_message/1)}
  end

  defp stage_names(broadway) do
    numbered = fn base, stage -> for n <- 0..(concurrency(stage) - 1), do: "#{base}_#{n}" end

    List.flatten([
      for({key, stage} <- broadway[:processors], do: numbered.("Processor_#{key}", stage)),
      for({key, _stage} <- broadway[:batchers], do: "Batcher_#{key}"),
      for({key, stage} <- broadway[:batchers], do: numbered.("BatchProcessor_#{key}", stage))
    ])
  end

  defp process_name(module, pipeline, base) do
    cond do
      function_exported?(module, :process_name, 2) -> module.process_name(pipeline, base)
      is_atom(pipeline) -> :"#{pipeline}.Broadway.#{base}"
      true -> raise ArgumentError, "a pipeline whose :name is no atom must define process_name/2"
    end
  end
end
