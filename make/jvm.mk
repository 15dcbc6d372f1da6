# The JVM agent: its alert, local JVMs of Java 17 and 25, and real Spark.
APT_PACKAGES += libasm-java openjdk-17-jdk-headless procps
IMAGE_TARGETS += stage-probe
LINT_TARGETS += lint-guard
UNIT_TARGETS += unit-jvm-alert
E2E_TARGETS += e2e-jvm e2e-jvm-spark
BENCH_TARGETS += bench-agent bench-calls bench-profile

.PHONY: unit-jvm-alert e2e-jvm e2e-jvm-spark

stage-probe:
	probe/build.sh $(STAGE)/opt/tidepool/probe.jar

# It compares what the jars hold, since another zlib may compress the same classes to other bytes.
lint-guard: packages
	work=$$(mktemp -d); trap 'rm -rf $$work' EXIT; \
	guard/build.sh $$work; \
	for jar in guard.jar filter.jar metastore.jar; do \
		python3 -m zipfile --extract $$work/$$jar $$work/fresh/$$jar; \
		python3 -m zipfile --extract guard/$$jar $$work/committed/$$jar; \
	done; \
	diff -r $$work/committed $$work/fresh \
	|| { echo 'The jars in guard/ are out of date: run `make generate`, with JDK 17 first on the PATH.' >&2; exit 1; }

unit-jvm-alert: tools $(CACHE)/runtime/.done
	promtool test rules e2e/tests/jvm/alert.yaml

e2e-jvm: root packages stage-tidepool stage-probe $(CACHE)/jdk25/.done
	TIDEPOOL_PROBE=$(STAGE)/opt/tidepool/probe.jar cargo test --locked --package tidepool-e2e --test jvm -- --ignored --test-threads=3

e2e-jvm-spark: sandbox images
	$(call e2e-test,jvm_spark)

bench-agent: sandbox release-images
	$(call in-sandbox) cargo bench --locked --profile dev --package tidepool-e2e --bench agent

bench-calls: root packages stage-tidepool stage-probe $(CACHE)/jdk25/.done ## What a timed call costs (root)
	TIDEPOOL_PROBE=$(STAGE)/opt/tidepool/probe.jar cargo bench --locked --profile dev --package tidepool-e2e --bench calls

bench-profile: sandbox release-images ## A job that is profiled whole, and one that is not (root, slow)
	$(call in-sandbox) cargo bench --locked --profile dev --package tidepool-e2e --bench profile

$(CACHE)/jdk25/.done:
	@echo 'Fetching Java 25 (once)'
	@$(call conda-create,$(@D),openjdk=25)
	@chmod -R a+rX $(@D)
	@touch $@
