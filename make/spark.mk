# The tests with real Spark.
APT_PACKAGES += procps
E2E_TARGETS += e2e-sandbox demo e2e-spark-main e2e-kinds-main e2e-outcomes-main
SLOW_TARGETS += e2e-faults e2e-images e2e-jobs e2e-kinds e2e-nodes e2e-outcomes e2e-spark
BENCH_TARGETS += bench-startup bench-answer

e2e-sandbox: sandbox images
	cargo test --locked --package tidepool-e2e --test sandbox -- --ignored

e2e-spark-main: sandbox images
	$(call e2e-test,spark,,batch:: session:: spot:: governed::a_platform)

e2e-spark: sandbox images ## Jobs, a session and strict platforms on real Spark, or ONLY those so named (root, slow)
	$(call e2e-test,spark,,$(ONLY))

e2e-kinds-main: sandbox images
	$(call e2e-test,kinds,,main_path)

ONLY ?=
e2e-kinds: sandbox images ## Every kind of application and of edit, or ONLY those so named (root, slow)
	$(call e2e-test,kinds,,$(ONLY))

e2e-outcomes-main: sandbox images
	$(call e2e-test,outcomes,,main_path)

e2e-outcomes: sandbox images $(CACHE)/connect-client/.done ## Unshared writes, threads left, small caps and hostNetwork, or ONLY those so named (root, slow)
	$(call e2e-test,outcomes,,$(ONLY))

e2e-jobs: sandbox images $(CACHE)/airflow/.done ## Applications under Airflow, and their slow ends (root, slow)
	$(call e2e-test,jobs,,$(ONLY))

# The provider would bring PySpark, which nothing here imports.
$(CACHE)/airflow/.done: | packages
	@/usr/bin/python3 -m venv --clear $(@D)
	@$(@D)/bin/pip install --quiet apache-airflow==3.3.2
	@$(@D)/bin/pip install --quiet --no-deps apache-airflow-providers-apache-spark==6.3.4
	@touch $@

e2e-nodes: sandbox images ## Draining and losing a second real node (root, slow)
	$(call e2e-test,nodes,--hugepages 32)

# Every sandbox has the other two.
e2e-images: sandbox images $(CACHE)/images/spark-4.0.1.tar ## Jobs and the agent on Java 11, 17 and 21 (root, slow)
	$(call e2e-test,images)

e2e-faults: sandbox images ## Crashes, pauses and restarts under real Spark (root, slow)
	$(call e2e-test,faults)

bench-startup: sandbox release-images
	$(beside-release) $(call in-sandbox) cargo bench --locked --profile dev --package tidepool-e2e --bench startup

bench-answer: sandbox release-images $(CACHE)/connect-client/.done $(CACHE)/wheels/.connect-client ## From submitting to the answer, beside Spark's own Kubernetes mode (root, slow)
	$(beside-release) $(call in-sandbox) cargo bench --locked --profile dev --package tidepool-e2e --bench answer
