for {protocol, tags} <- KafkaClient.Test.Group.protocols() do
  defmodule Module.concat(KafkaClient.Group.ChurnTest, Macro.camelize("#{protocol}")) do
    use KafkaClient.Test.Case, async: true

    import KafkaClient.Test.Group

    alias KafkaClient.Consumer

    @moduletag [protocol: protocol] ++ tags
    @partitions 24

    setup %{cluster: cluster} do
      [topic: create_topic!(cluster, partitions: @partitions), history: History.new()]
    end

    test "30 clean joins and leaves handle every record exactly once, in order", context do
      # With no commit on the interval, only those of revokes and stops can prevent repeats.
      start = fn -> start_consumer!(context, commit_interval: 3_600_000, each: &work/1) end
      traffic = start_traffic(context, %{context.topic => @partitions})

      members =
        for _round <- 1..30, reduce: [start.(), start.()] do
          members ->
            members = Enum.shuffle([start.() | members])
            # Half of the leaves fall into the rebalance that the join began.
            if Enum.random([true, false]), do: await_shares(members, @partitions)
            Process.sleep(Enum.random(0..150))
            Consumer.stop(hd(members))
            History.committed(context.history, context.group, committed(context))
            tl(members)
        end

      await_shares(members, @partitions)
      stop_traffic(traffic)
      Enum.each(members, &Consumer.stop/1)
      start_consumer!(context, commit_interval: 50)
      assert judge(context, [context.topic]).redeliveries == 0
    end

    test "killed members lose no record", context do
      options = [commit_interval: 200, each: &work/1, params: short_session(context)]
      start = fn -> start_consumer!(context, options) end
      traffic = start_traffic(context, %{context.topic => @partitions})

      for _round <- 1..4, reduce: [start.()] do
        members ->
          [victim | survivors] = members = Enum.shuffle([start.() | members])
          await_shares(members, @partitions)
          Process.sleep(Enum.random(0..300))
          # The poller dies first, or it would notice and leave cleanly.
          Enum.each([:sys.get_state(victim).poller, victim], &Process.exit(&1, :kill))
          History.committed(context.history, context.group, committed(context))
          survivors
      end

      stop_traffic(traffic)
      assert judge(context, [context.topic]).redeliveries > 0
    end

    # Keeps handler calls in progress when a revoke comes.
    defp work(_records), do: Process.sleep(Enum.random(0..15))
  end
end
