# `make help` lists the commands. Each does its own set-up, and keeps what it fetches in $(CACHE).
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.NOTPARALLEL:

export CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tidepool
export CARGO_TARGET_DIR ?= $(CURDIR)/target
export PATH := $(CACHE)/tools/bin:$(CACHE)/runtime/usr/bin:$(CACHE)/runtime/usr/sbin:$(PATH):/usr/sbin:/sbin

# What goes into the image: built with PROFILE, and laid out under STAGE as it is to be under /.
PROFILE ?= dev
BUILT := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
STAGE ?= $(CARGO_TARGET_DIR)/stage/out
PROGRAMS := tidepool tidepool-operator tidepool-agent tidepool-gateway

OLDEST_KUBERNETES := 1.29
UV_VERSION := 0.14.0
SANDBOX := $(CARGO_TARGET_DIR)/debug/sandbox
# $(call in-sandbox,FLAGS) before `cargo test` or `cargo bench` runs each test binary in a sandbox of its own.
HOST = $(shell rustc -vV | sed -n 's/^host: //p' | tr a-z- A-Z_)
in-sandbox = CARGO_TARGET_$(HOST)_RUNNER='$(SANDBOX) with $(1) --'
# $(call e2e-test,FILE,SANDBOX FLAGS,FILTERS,TEST FLAGS) fails if a filter selects no test. Such tests are marked
# `ignore`, so that `cargo test` needs no root.
e2e-test = $(call in-sandbox,$(2)) make/run-tests.sh '$(strip $(3))' \
	cargo test --locked --package tidepool-e2e --test $(1) -- --ignored $(or $(4),--nocapture --test-threads=1)

# Optimised, but with overflow checks and without the release profile's slow link.
OPTIMISED := tidepool tidepool-api tidepool-client tidepool-scaling tidepool-testkit serde_json sha2 tokio jiff
LONG_TEST := cargo test --locked $(OPTIMISED:%=--config profile.dev.package.%.opt-level=2)

# The files in make/ add to these.
APT_PACKAGES :=
IMAGE_TARGETS := stage-tidepool stage-launcher
LINT_TARGETS := lint-format lint-clippy lint-crds lint-chart lint-shell lint-python
UNIT_TARGETS := unit-rust
E2E_TARGETS :=
SLOW_TARGETS :=
BENCH_TARGETS :=
include $(sort $(wildcard make/*.mk))

.PHONY: help demo set-up test test-all quick lint unit e2e bench stage sandbox-up sandbox-down
.PHONY: $(IMAGE_TARGETS) $(LINT_TARGETS) $(UNIT_TARGETS) $(E2E_TARGETS) $(SLOW_TARGETS) $(BENCH_TARGETS)

help: ## This list
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1|\2/p' $(MAKEFILE_LIST) | awk -F'|' '{printf "make %-22s %s\n", $$1, $$2}'

# $(call while-fetching,TARGETS,COMMAND) makes the targets, which mostly wait for the network, while COMMAND compiles.
while-fetching = setsid $(MAKE) --silent $(1) & fetching=$$!; \
	trap 'kill -- -$$fetching 2>/dev/null || true' EXIT; $(2); wait $$fetching

# It needs one image of Spark and the operator.
DEMO_SPARK := $(CACHE)/images/spark-4.3.0.tar
DEMO_IMAGE := $(CARGO_TARGET_DIR)/demo.tar
DEMO_PROGRAMS := tidepool-operator tidepool-agent
demo: root sandbox-packages ## Run a Spark job on a cluster that grows from zero and shrinks back (root)
	@$(call while-fetching,$(DEMO_SPARK) tools $(CACHE)/runtime/.done $(CACHE)/images/pause.tar, \
		cargo build --locked --package tidepool-e2e --package tidepool --package tidepool-agent \
		$(DEMO_PROGRAMS:%=--bin %) --bin tidepool --bin sandbox --bin demo)
	@$(MAKE) --silent stage-launcher
	@$(IMAGE) binary $(DEMO_IMAGE) $(CACHE)/rootfs/python.tar $(DEMO_PROGRAMS:%=$(CARGO_TARGET_DIR)/debug/%) \
		$(STAGE)/usr/local/bin/tidepool-launch
	@$(SANDBOX) with --image $(DEMO_SPARK) --image $(DEMO_IMAGE) -- $(CARGO_TARGET_DIR)/debug/demo

set-up: root packages
	@$(call while-fetching,tools $(CACHE)/store $(CACHE)/rootfs/debian.tar $(CACHE)/connect-client/.done, \
		$(MAKE) --silent stage)

test: set-up lint unit e2e ## The checks, and each feature's main path on real Kubernetes and Spark (root)

# A slow target runs the whole of the file from which the target with `-main` after its name takes a part.
test-all: set-up lint unit $(filter-out $(SLOW_TARGETS:=-main),$(E2E_TARGETS)) $(SLOW_TARGETS) ## Every test (root, hours)
quick: lint unit ## The checks that need no sandbox
lint: packages $(LINT_TARGETS)
unit: packages $(UNIT_TARGETS)
e2e: sandbox images $(E2E_TARGETS)
bench: sandbox images $(BENCH_TARGETS) ## The benchmarks (root)

sandbox-up: sandbox images ## Start a one-node Kubernetes, and leave it running (root)
	@$(SANDBOX) up

sandbox-down: ## Stop it
	@$(SANDBOX) down

stage: $(IMAGE_TARGETS)

# Linux hides a process whose program is not readable from the others of its user, and so the agent's keys from jobs.
stage-tidepool: | rust
	cargo build --locked --profile $(PROFILE) $(PROGRAMS:%=--bin %)
	install -CD --target-directory $(STAGE)/usr/local/bin $(addprefix $(BUILT)/,$(filter-out tidepool-agent,$(PROGRAMS)))
	install -CD --target-directory $(STAGE)/usr/local/bin --mode 711 $(BUILT)/tidepool-agent

# It runs in whatever image has Spark, so it is static. `cargo rustc` gives that flag to this one program, and
# nothing else is compiled twice. Every pod copies it, so it is stripped too.
stage-launcher: | rust
	cargo rustc --locked --profile $(PROFILE) --package tidepool-launcher --bin tidepool-launch -- \
		-C target-feature=+crt-static -C strip=symbols
	install -CD --target-directory $(STAGE)/usr/local/bin $(BUILT)/tidepool-launch

lint-format: | rust
	cargo fmt --all --check

lint-clippy: | rust
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-crds: stage-tidepool
	fresh=$$(mktemp -d); trap 'rm -rf $$fresh' EXIT; \
	$(BUILT)/tidepool crds --dir $$fresh; \
	diff -ru crds $$fresh && $(BUILT)/tidepool crds --reference | diff -u docs/cluster.md - \
	&& $(BUILT)/tidepool crds --reference=application | diff -u docs/application.md - \
	|| { echo 'The generated files are out of date: run `make generate`.' >&2; exit 1; }

.PHONY: generate
generate: stage-tidepool ## Write crds/, the reference pages and the guard's jars from their sources
	guard/build.sh guard
	$(BUILT)/tidepool crds --dir crds
	$(BUILT)/tidepool crds --reference >docs/cluster.md
	$(BUILT)/tidepool crds --reference=application >docs/application.md

lint-chart: tools
	helm lint --strict charts/tidepool

sources = $(shell find . -name target -prune -o -name '$(1)' -print)

lint-shell: packages
	shellcheck .ci/run $(call sources,*.sh)

lint-python: $(CACHE)/python/.done
	$(CACHE)/python/bin/ruff check --no-cache --line-length 110 $(call sources,*.py)
	$(CACHE)/python/bin/mypy --cache-dir $(CACHE)/mypy --disallow-untyped-defs --ignore-missing-imports \
		--scripts-are-modules $(call sources,*.py)

# Apart, the end-to-end tests are built as the sandbox's targets build them, and so only once.
unit-rust: | rust
	cargo test --locked --workspace --exclude tidepool-e2e
	cargo test --locked --package tidepool-e2e
