# Spark Connect, the UI and the archive, with PyPI's client, Chromium, nginx, oauth2-proxy and SeaweedFS.
APT_PACKAGES += chromium chromium-driver curl time
E2E_TARGETS += e2e-gateway-main
SLOW_TARGETS += e2e-gateway
BENCH_TARGETS += bench-connect bench-history

GATEWAY_NEEDS := sandbox $(CACHE)/connect-client/.done

e2e-gateway-main: $(GATEWAY_NEEDS) images $(CACHE)/nginx/.done $(CACHE)/oauth2-proxy/.done
	$(call e2e-test,gateway,,main_path)

e2e-gateway: $(GATEWAY_NEEDS) images $(CACHE)/nginx/.done $(CACHE)/oauth2-proxy/.done $(CACHE)/seaweedfs/.done $(CACHE)/images/spark-4.0.1.tar ## Connect, the UI and the archive through every fault, or ONLY those so named (root, slow)
	$(call e2e-test,gateway,,$(ONLY))

bench-connect: $(GATEWAY_NEEDS) release-images ## Connect through the gateway and without it (root)
	$(call in-sandbox) cargo bench --locked --profile dev --package tidepool-e2e --bench connect

bench-history: sandbox release-images ## A job with history and without, 10,000 runs, and a log of 1 GB (root)
	TIDEPOOL_BIN=$(CARGO_TARGET_DIR)/release/tidepool $(call in-sandbox) \
		cargo bench --locked --profile dev --package tidepool-e2e --bench history

$(CACHE)/oauth2-proxy/.done:
	@$(call conda-create,$(@D),oauth2-proxy)
	@touch $@

$(CACHE)/seaweedfs/.done:
	@$(call conda-create,$(@D),seaweedfs)
	@touch $@

# For Debian's Python, which is also that of the sandbox's Spark images.
$(CACHE)/connect-client/.done: $(CACHE)/python/.done
	@rm -rf $(@D)
	@$(CACHE)/python/bin/pip install --quiet --target $(@D) pyspark-client==4.3.0 'pandas<3'
	@chmod -R a+rX $(@D)
	@touch $@

# Unpacked, not installed, which would start a service.
$(CACHE)/nginx/.done: | packages
	@rm -rf $(@D) && mkdir -p $(@D)
	@cd $(@D) && apt-get download -qq -o APT::Sandbox::User=root nginx && dpkg-deb --extract nginx_*.deb . && rm nginx_*.deb
	@touch $@
