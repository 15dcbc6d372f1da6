# The upgrade from the last release to the working tree, and what is compared with the first release.
E2E_TARGETS += e2e-upgrade
BENCH_TARGETS += bench-backlog

LAST_COMMIT := d08c9f82175bf9e87e3250ade72af5a93fb9138f
# Releases that are built with PROFILE go here.
RELEASES := $(CACHE)/released$(if $(filter dev,$(PROFILE)),,-$(PROFILE))
FIRST_RELEASE := $(RELEASES)/fcf4d0182aecb2aaa59a02770de46f990a5d4b2a
LAST_RELEASE := $(RELEASES)/$(LAST_COMMIT)

# With BESIDE_RELEASE=1, `bench-answer` and `bench-startup` also time the last release, in turn with the working tree.
OPTIMISED_RELEASE := $(CACHE)/released-release/$(LAST_COMMIT)
beside-release = $(if $(BESIDE_RELEASE),$(MAKE) $(OPTIMISED_RELEASE)/image.tar PROFILE=release && TIDEPOOL_RELEASED=$(OPTIMISED_RELEASE))

e2e-upgrade: sandbox images $(CACHE)/connect-client/.done $(LAST_RELEASE)/image.tar ## Upgrade from the last release under jobs and a session (root)
	TIDEPOOL_RELEASED=$(LAST_RELEASE) $(call e2e-test,upgrade)

bench-backlog: sandbox images $(FIRST_RELEASE)/.built ## How soon a backlog has its pods, beside the first release (root)
	BACKLOG_PEER=$(FIRST_RELEASE)/stage/out/usr/local/bin/tidepool $(call in-sandbox) \
		cargo bench --locked --profile dev --package tidepool-e2e --bench backlog

# Builds the programs of one commit. It shares the working tree's compiled dependencies. Cargo tells workspace packages
# apart by name and version, not by where they are, so the copy gets a version and programs' names of its own. Otherwise
# each build would overwrite the other's files, or take them for its own.
$(RELEASES)/%/.built: | packages
	@git cat-file -e '$*^{commit}' || { \
		echo 'The released commit $* is not in this clone. If it is shallow, run `git fetch --unshallow`.' >&2; \
		exit 1; }
	@echo 'Building the release $* (once)'
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $* | tar --extract --touch --directory $(@D)/source
	cd $(@D)/source && sed -i '/^name = "tidepool"$$/,/^version/ s/^version.*/version = "0.0.0"/; /^default-run/d' Cargo.toml Cargo.lock
	cd $(@D)/source && mkdir -p src/bin && mv src/main.rs src/bin/tidepool.rs
	cd $(@D)/source/src/bin && for file in *.rs; do mv $$file released-$$file; done
	CARGO_INCREMENTAL=0 cargo build --locked --profile $(PROFILE) --manifest-path $(@D)/source/Cargo.toml --bins
	for program in $$(basename --suffix .rs $(@D)/source/src/bin/*.rs); do \
		install -D $(BUILT)/$$program $(@D)/stage/out/usr/local/bin/$${program#released-}; \
	done
	touch $@

# It has all that a Cluster's pods take from the image: the operator, the gateway, the agent and the probe.
$(LAST_RELEASE)/image.tar: $(LAST_RELEASE)/.built | $(CACHE)/rootfs/debian.tar
	$(@D)/source/probe/build.sh $(@D)/stage/out/opt/tidepool/probe.jar
	$(IMAGE) tidepool $@ $(@D)/stage $(CACHE)/rootfs/debian.tar released $(@D)/source/Dockerfile
