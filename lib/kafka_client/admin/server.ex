defmodule KafkaClient.Admin.Server do
  @moduledoc false
  # Owns an admin's client. The engine answers the calls, so none waits for another.

  use GenServer

  alias KafkaClient.{Engine, Native}

  @impl true
  def init(config) do
    # So that it ends with its parent, whatever the reason.
    Process.flag(:trap_exit, true)
    {:ok, Native.admin_start(config)}
  end

  @impl true
  def handle_call(request, from, client) do
    Native.admin_call(client, from, request)
    {:noreply, client}
  end

  @impl true
  def handle_info({:engine, message}, client) do
    case Engine.handle(message, :admin) do
      :ok -> {:noreply, client}
      {:stop, reason} -> {:stop, reason, client}
    end
  end

  def handle_info(_other, client), do: {:noreply, client}
end
