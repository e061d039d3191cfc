defmodule KafkaClient.Pipeline.Stages do
  @moduledoc false
  # Watches a Broadway pipeline's processors, batchers and batch processors. Broadway restarts one
  # that dies, and tells no producer that its messages are gone.

  alias KafkaClient.Pipeline.Succession

  defstruct missing: [], monitors: %{}

  @typedoc "A timer runs exactly while some stage is missing."
  @type t :: %__MODULE__{
          missing: [GenServer.name()],
          monitors: %{reference => {GenServer.name(), pid}}
        }

  # The stages start after the producers, and nothing announces that.
  @look_interval 5

  @spec watch([GenServer.name()]) :: t
  def watch(names), do: look(%__MODULE__{missing: names})

  @spec watched?(t) :: boolean
  def watched?(stages), do: stages.missing == []

  @doc "Whether every stage is running, going by the processes and not by their messages."
  @spec alive?(t) :: boolean
  def alive?(stages),
    do:
      watched?(stages) and Enum.all?(stages.monitors, fn {_, {_, pid}} -> Process.alive?(pid) end)

  @doc "Takes in any message of the producer, and says whether it means that a stage has died."
  @spec handle_info(t, term) :: {:ok | :down, t}
  def handle_info(stages, {__MODULE__, :look}), do: {:ok, look(stages)}

  def handle_info(%{monitors: monitors} = stages, {:DOWN, monitor, :process, _pid, _reason})
      when is_map_key(monitors, monitor) do
    if watched?(stages), do: look_later()
    {{name, _pid}, monitors} = Map.pop!(monitors, monitor)
    {:down, %__MODULE__{missing: [name | stages.missing], monitors: monitors}}
  end

  # A processor may have come and gone between two looks, and still have been sent messages.
  def handle_info(stages, {Succession, :consumer_died}), do: {:down, stages}

  def handle_info(stages, _other), do: {:ok, stages}

  defp look(stages) do
    {missing, found} =
      stages.missing
      |> Enum.map(&{&1, GenServer.whereis(&1)})
      |> Enum.split_with(fn {_name, pid} -> pid == nil end)

    if missing != [], do: look_later()
    monitors = Enum.into(found, stages.monitors, &{Process.monitor(elem(&1, 1)), &1})
    %__MODULE__{missing: Enum.map(missing, &elem(&1, 0)), monitors: monitors}
  end

  defp look_later, do: Process.send_after(self(), {__MODULE__, :look}, @look_interval)
end
