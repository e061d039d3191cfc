# Runs Dialyzer on the modules of lib/.
applications = [:erts, :kernel, :stdlib, :crypto, :elixir, :logger, :mix]
optional = ["telemetry", "Elixir.GenStage", "Elixir.Broadway"]

name =
  "dialyzer/otp-#{:erlang.system_info(:version)}-elixir-#{System.version()}-#{:erlang.phash2(applications)}.plt"

plt =
  KafkaClient.Test.Cache.fetch(name, fn path ->
    IO.puts("Building Dialyzer's table of OTP and Elixir (a minute or two, once)")
    directories = for application <- applications, do: :code.lib_dir(application) ++ ~c"/ebin"

    :dialyzer.run(
      analysis_type: :plt_build,
      files_rec: directories,
      output_plt: to_charlist(path)
    )
  end)

Application.load(:kafka_client)

beams =
  for module <- Application.spec(:kafka_client, :modules),
      String.starts_with?("#{module.module_info(:compile)[:source]}", Path.expand("lib") <> "/"),
      do: :code.which(module)

# The optional libraries may be absent, so nothing can be known about them.
about_optional_library? = fn
  {:warn_unknown, _location, {_kind, {module, _name, _arity}}} ->
    String.starts_with?(Atom.to_string(module), optional)

  _warning ->
    false
end

warnings =
  [files: beams, plts: [to_charlist(plt)], check_plt: false, warnings: [:unknown]]
  |> :dialyzer.run()
  |> Enum.reject(about_optional_library?)

for warning <- warnings, do: IO.write(:dialyzer.format_warning(warning, filename_opt: :fullpath))
IO.puts("Dialyzer: #{length(warnings)} warnings in #{length(beams)} modules")
if warnings != [], do: exit({:shutdown, 1})
