# Tools that scripts/install-tools had to install come after the user's own.
CACHE := $(HOME)/.cache/kafka_client
export PATH := $(PATH):$(HOME)/.cargo/bin:$(CACHE)/elixir/bin:$(CACHE)/rust/bin:$(CACHE)/java/bin:$(CACHE)/maven/bin:$(CACHE)/kcat/bin
export LANG ?= C.UTF-8
export MIX_ENV := test
SHELL := bash

.PHONY: test core lint demo bench chaos endurance fuzz setup tools
.NOTPARALLEL:

test: setup lint
	cargo test --workspace --locked
	mix test --warnings-as-errors $(ARGS)

# What another version of Kafka, Elixir or OTP has to pass.
CORE := test/manual_test.exs test/security/sasl_test.exs $(addprefix test/kafka_client/, \
	admin_test.exs consumer/poller_test.exs consumer/handler_test.exs consumer/batches_test.exs \
	group/commit_test.exs group/rebalance_test.exs producer/records_test.exs producer/process_test.exs)

core: setup
	mix test --warnings-as-errors $(CORE) $(ARGS)

lint: tools fuzz/Cargo.lock
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings
	mix format --check-formatted
	mix compile --warnings-as-errors
	mix test --warnings-as-errors --exclude test
	mix run --no-start scripts/dialyzer.exs

demo: setup
	mix run --require scripts/broker.exs examples/demo.exs

bench: setup
	mix run bench/run.exs $(ARGS)

chaos: setup
	mix run test/chaos/run.exs $(ARGS)

fuzz: tools fuzz/Cargo.lock fuzz/corpus/responses
	fuzz/run $(ARGS)

# The targets start from the versions that the product is built with.
fuzz/Cargo.lock: Cargo.lock
	cp $< $@

fuzz/corpus/responses:
	$(MAKE) setup
	mix run fuzz/record.exs

endurance: setup
	mix test --only endurance $(ARGS)

setup: tools
	mix run -e 'KafkaClient.Test.Cluster.prepare(); KafkaClient.Test.Java.Bridge.class_path()'

tools:
	@scripts/install-tools
	@if mix archive | grep -q "^\* hex"; then mix deps.get; fi
