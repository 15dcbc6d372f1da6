# The main paths on the other versions of Spark. The sandbox gives each the name of the examples' image.
SLOW_TARGETS += e2e-versions
VERSIONS ?= 3.5.10 4.1.2 4.3.0-java25
# Spark 3.5's images have no Connect server.
suite = $(if $(filter 3.%,$(1)),e2e-without-connect,e2e-gateway-main)

e2e-versions: $(VERSIONS:%=$(CACHE)/images/spark-%.tar) ## Jobs, Connect, the UI, history and the profiler on VERSIONS (root, slow)
	$(foreach version,$(VERSIONS),TIDEPOOL_SPARK=$(version) TIDEPOOL_JAVA=$(JAVA.$(version)) \
		$(MAKE) $(call suite,$(version)) &&) true

.PHONY: e2e-without-connect
e2e-without-connect: e2e-recipes $(GATEWAY_NEEDS) $(CACHE)/oauth2-proxy/.done
	$(call e2e-test,spark,,spot:: examples::)
	$(call e2e-test,gateway,,history::main_path profile::main_path closed::the_same_holds_on_spark_3)
