defmodule KafkaClient.Test.Chaos.Commits do
  @moduledoc "Every commit that the brokers stored, read from their own topic as a history's events."

  alias KafkaClient.Test.Java

  # The brokers' clock and the history's are both rounded, and may drift a little in a long run.
  @slack 20

  def events(cluster) do
    shift = System.monotonic_time(:millisecond) - System.os_time(:millisecond) + @slack

    for %{key: key, value: <<_version::16, offset::64, _::binary>>} = record <-
          Java.read(cluster, "__consumer_offsets"),
        {group, tp} <- place(key),
        do: {record.timestamp + shift, {:committed, group, %{tp => offset}}}
  end

  # Keys of later versions hold the groups' members.
  defp place(<<1::16, g::16, group::binary-size(g), t::16, topic::binary-size(t), index::32>>),
    do: [{group, {topic, index}}]

  defp place(_key), do: []
end
