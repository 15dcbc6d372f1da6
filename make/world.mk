# Tests and benchmarks in which the kubelet and Spark are simulated.
E2E_TARGETS += e2e-scenarios
SLOW_TARGETS += e2e-kubernetes simulation-long
BENCH_TARGETS += bench-scale

e2e-scenarios: sandbox stage-tidepool ## The operator against steerable faults, on a real API server (root)
	$(call e2e-test,scenarios,--no-node,$(ONLY),--test-threads=10)

# `make test` has these on the newest Kubernetes, and installs the chart on the oldest.
KUBERNETES ?= $(OLDEST_KUBERNETES)
SUITES ?= e2e-scenarios e2e-queues
e2e-kubernetes: $(CACHE)/kubernetes-$(KUBERNETES)/.done ## The scenarios and the queues on KUBERNETES, by default the oldest (root)
	TIDEPOOL_KUBERNETES=$(KUBERNETES) $(MAKE) --keep-going $(SUITES)

simulation-long: | rust ## The deterministic simulation, over 10,000 seeds
	SEEDS=0..10000 make/run-tests.sh promises_hold $(LONG_TEST) --package tidepool --lib -- --nocapture

SCALE_PARTS ?= small burst churn jobs fleet
# Another build of `tidepool`, such as the last release's, whose operator is measured before ours in each part.
SCALE_PEER ?=
bench-scale: sandbox ## The operator's memory, CPU and speed, up to 1,000 clusters (root)
	cargo build --locked --release --bin tidepool-operator
	measure() { echo "$$1"; TIDEPOOL_OPERATOR=$$1 $(call in-sandbox,--no-node) \
		cargo bench --locked --package tidepool-e2e --bench scale -- $$2; }; \
	missed=0; for part in $(SCALE_PARTS); do \
		$(if $(SCALE_PEER),measure '$(SCALE_PEER) operator' $$part || true;) \
		measure $(CARGO_TARGET_DIR)/release/tidepool-operator $$part || missed=1; \
	done; exit $$missed
