# Shared jobs, shuffle files on a shared path, and a master that sleeps.
E2E_TARGETS += e2e-idle-main
SLOW_TARGETS += e2e-idle

e2e-idle-main: sandbox images $(CACHE)/wheels/.connect-client
	$(call e2e-test,idle,,main_path)

e2e-idle: sandbox images $(CACHE)/wheels/.connect-client $(CACHE)/connect-client/.done ## Shared jobs, moved shuffle files and a sleeping master, or ONLY those so named (root, slow)
	$(call e2e-test,idle,,$(ONLY))

# With these the tests' own index has all that a shared job's client needs.
$(CACHE)/wheels/.connect-client: $(CACHE)/wheels/.done
	@$(CACHE)/python/bin/pip download --quiet --only-binary :all: --dest $(@D) grpcio-status zstandard
	@touch $@
