defmodule Bench.Contender do
  @moduledoc """
  A client in one way of use. `module` drives it, in the given `mode`, and needs `apps`.

  One on the side `:limit` is no client. It does only part of a client's work, to show a ceiling.

  The Java port has our API, so our modules drive it too, in a VM that loads it in our place.
  """

  alias Bench.{Cell, Job, Sink}
  alias Bench.Contenders.{Brod, BrodProducer, Erlkaf, ErlkafProducer, Ours, OurProducer, Pipeline}
  alias Bench.Contenders.{Memory, Wire}

  @enforce_keys [:name, :side, :module, :mode, :apps]
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          name: atom,
          side: :ours | :peer | :java_port | :limit,
          module: module,
          mode: term,
          apps: [atom]
        }

  @doc "What differs from the client's defaults. It is kept with the results."
  @callback settings(mode :: term, Cell.t()) :: keyword
  @doc "Starts consuming the job's topic from its beginning."
  @callback consume(Job.t(), Sink.t(), group :: String.t()) :: term
  @doc "Starts a producer that reports its results to the sink."
  @callback producer(Job.t(), Sink.t()) :: client :: term
  @doc "Returns a function that queues a key and a value for one partition."
  @callback sender(client :: term, String.t(), integer) :: (binary, binary -> :ok)
  @doc "Sends records of its own making. The function stops it, and returns how many it sent."
  @callback flood(Job.t(), Sink.t()) :: (-> non_neg_integer)
  @doc "Sends the records and returns how many were acknowledged."
  @callback sync_send(client :: term, [map]) :: non_neg_integer
  @optional_callbacks consume: 3, producer: 2, sender: 3, flood: 2, sync_send: 2

  @all [
    {:poller, :ours, Ours, {:records, :anonymous}, [:kafka_client]},
    {:poller_batches, :ours, Ours, {:batches, :anonymous}, [:kafka_client]},
    {:consumer, :ours, Ours, {:handler, :anonymous}, [:kafka_client]},
    {:consumer_group, :ours, Ours, {:handler, :group}, [:kafka_client]},
    {:stream, :ours, Ours, {:stream, :anonymous}, [:kafka_client]},
    {:gen_stage, :ours, Ours, {:gen_stage, :anonymous}, [:kafka_client, :gen_stage]},
    {:broadway, :ours, Pipeline, {:ours, :tuned}, [:kafka_client, :broadway]},
    {:broadway_defaults, :ours, Pipeline, {:ours, :defaults}, [:kafka_client, :broadway]},
    {:producer, :ours, OurProducer, :defaults, [:kafka_client]},
    {:java_port, :java_port, Ours, {:records, :group}, [:kafka_client]},
    {:java_port_producer, :java_port, OurProducer, :tuned, [:kafka_client]},
    {:brod, :peer, Brod, :message, [:brod]},
    {:brod_batches, :peer, Brod, :message_set, [:brod]},
    {:brod_producer, :peer, BrodProducer, nil, [:brod]},
    {:erlkaf, :peer, Erlkaf, :one_by_one, [:erlkaf]},
    {:erlkaf_batches, :peer, Erlkaf, :batch, [:erlkaf]},
    {:erlkaf_producer, :peer, ErlkafProducer, nil, [:erlkaf]},
    {:broadway_kafka, :peer, Pipeline, {:brod, :tuned}, [:broadway_kafka]},
    {:broadway_kafka_defaults, :peer, Pipeline, {:brod, :defaults}, [:broadway_kafka]},
    {:wire, :limit, Wire, :consume, []},
    {:wire_producer, :limit, Wire, :produce, []},
    {:poller_memory, :limit, Memory, :records, []},
    {:poller_batches_memory, :limit, Memory, :batches, []},
    {:gen_stage_memory, :limit, Memory, :gen_stage, [:gen_stage]},
    {:broadway_memory, :limit, Pipeline, {:memory, :tuned}, [:broadway]},
    {:broadway_memory_defaults, :limit, Pipeline, {:memory, :defaults}, [:broadway]}
  ]

  # Besides the wire, which bounds every consumer.
  @limits %{
    poller: :poller_memory,
    poller_batches: :poller_batches_memory,
    gen_stage: :gen_stage_memory,
    broadway: :broadway_memory
  }

  @doc "The contenders that do only a part of this one's work."
  @spec limits(atom) :: [atom]
  def limits(:producer), do: [:wire_producer]
  def limits(name), do: [:wire | List.wrap(@limits[name])]

  @spec names() :: [atom]
  def names, do: Enum.map(@all, &elem(&1, 0))

  @spec fetch!(atom) :: t
  def fetch!(name) do
    {^name, side, module, mode, apps} = List.keyfind!(@all, name, 0)
    %__MODULE__{name: name, side: side, module: module, mode: mode, apps: apps}
  end

  @doc "Whether it makes its records up, and so never runs out."
  @spec endless?(t) :: boolean
  def endless?(contender), do: contender.side == :limit and contender.module != Wire

  @spec present?(t) :: boolean
  def present?(%{side: :java_port}), do: java_port_paths() != []
  def present?(%{apps: apps}), do: Enum.all?(apps, &is_list(:code.lib_dir(&1)))

  @doc "The code directories of the Java port and its dependencies."
  @spec java_port_paths() :: [Path.t()]
  def java_port_paths do
    case System.get_env("BENCH_JAVA_PORT", "") do
      "" -> []
      libs -> Path.wildcard(Path.join(libs, "*/ebin"))
    end
  end
end
