# Queues and the allocator.
E2E_TARGETS += e2e-queues e2e-queues-spark
SLOW_TARGETS += e2e-crowd allocator-long
BENCH_TARGETS += bench-allocator

e2e-queues: sandbox stage-tidepool ## Queues on a real API server and scheduler (root)
	$(call e2e-test,queues,--no-node,$(ONLY),--nocapture --test-threads=1 --skip two_hundred)

e2e-crowd: sandbox stage-tidepool ## Two hundred Applications on room for six pods (root, slow)
	$(call e2e-test,queues,--no-node,two_hundred)

e2e-queues-spark: sandbox images ## Two real Spark clusters share one node (root)
	$(call e2e-test,queues_spark)

allocator-long: | rust ## The allocator's properties, over 20,000 cases each
	PROPTEST_CASES=20000 make/run-tests.sh properties $(LONG_TEST) --package tidepool-scaling --test allocator --

bench-allocator: | rust ## The allocator, batched and not
	cargo bench --locked --package tidepool --bench allocator
