defmodule Bench.Job do
  @moduledoc "One measurement: a contender in a cell, with all that its VM has to know."

  alias Bench.{Broker, Cell, Contender}

  @enforce_keys [:cell, :contender, :broker, :topic, :warmup_ms, :window_ms, :windows]
  defstruct @enforce_keys ++ [settings: []]

  @type t :: %__MODULE__{
          cell: Cell.t(),
          contender: Contender.t(),
          broker: Broker.t(),
          topic: String.t(),
          warmup_ms: non_neg_integer,
          window_ms: pos_integer,
          windows: pos_integer,
          settings: keyword
        }

  @doc "The `host:port` of the cell's listener."
  @spec server(t) :: String.t()
  def server(job), do: Map.fetch!(job.broker.listeners, job.cell.listener)

  @spec endpoint(t) :: {String.t(), :inet.port_number()}
  def endpoint(job) do
    [host, port] = String.split(server(job), ":")
    {host, String.to_integer(port)}
  end

  @doc "The authority that signed the broker's certificate, or `nil` if the cell has no TLS."
  @spec ca_file(t) :: Path.t() | nil
  def ca_file(job), do: if(job.cell.listener == :tls, do: job.broker.ca_file)

  @doc "A name that no other run has used, for a group or a topic."
  @spec unique_name() :: String.t()
  def unique_name, do: "bench-#{System.os_time()}"

  @doc "A fresh name for a client process."
  @spec client_name() :: atom
  def client_name, do: :"bench_client_#{System.unique_integer([:positive])}"
end
