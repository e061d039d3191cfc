# The benchmark's entry point: `make bench ARGS=--help` lists the options.
#
# The modules are compiled to disk, so that the VM of each measurement only has to load them.
ebin = Path.join(Mix.Project.build_path(), "bench/ebin")
File.rm_rf!(ebin)
File.mkdir_p!(ebin)
Code.prepend_path(ebin)

sources = Path.wildcard(Path.join(__DIR__, "lib/**/*.ex"))

{:ok, _modules, _warnings} =
  Kernel.ParallelCompiler.compile_to_path(sources, ebin, return_diagnostics: true)

Bench.CLI.main(System.argv())
