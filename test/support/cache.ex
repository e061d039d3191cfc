defmodule KafkaClient.Test.Cache do
  @moduledoc "Downloads and build products, kept under `~/.cache/kafka_client` between runs."

  @doc """
  Returns the path of the entry `name`, first calling `build` with a path to fill if it is missing.
  An entry appears by rename, so suites that run at once never see half of one.
  """
  def fetch(name, build) do
    path = path(name)

    :global.trans({{__MODULE__, name}, self()}, fn ->
      unless File.exists?(path), do: create(path, build)
    end)

    path
  end

  @doc "Where the entry `name` is, or would be."
  def path(name), do: Path.join([System.user_home!(), ".cache", "kafka_client", name])

  defp create(path, build) do
    staged = "#{path}.#{System.pid()}"
    File.mkdir_p!(Path.dirname(path))

    try do
      build.(staged)
      with {:error, _} <- File.rename(staged, path), do: File.stat!(path)
    after
      File.rm_rf!(staged)
    end
  end
end
