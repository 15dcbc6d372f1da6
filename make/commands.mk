# spark-submit's command lines, beside Spark itself.
E2E_TARGETS += e2e-commands-main
SLOW_TARGETS += e2e-commands
COMMANDS_NEEDS := sandbox images $(CACHE)/pex/.done

e2e-commands-main: $(COMMANDS_NEEDS)
	$(call e2e-test,commands,,main_path)

e2e-commands: $(COMMANDS_NEEDS) ## Every command line of the table, or only those in CASES (root, slow)
	$(call e2e-test,commands,,ours::every_job ours::every_file)

.PHONY: commands-answers
commands-answers: $(COMMANDS_NEEDS) ## Run the new and changed command lines in Spark's own Kubernetes mode (root, slow)
	$(call e2e-test,commands,,native::)

$(CACHE)/pex/.done: | packages
	@/usr/bin/python3 -m venv --clear $(@D)
	@$(@D)/bin/pip install --quiet 'pex==2.*'
	@touch $@
