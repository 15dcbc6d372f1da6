# A release, the workflow that publishes one, and the three ways to install.
APT_PACKAGES += lua5.1
LINT_TARGETS += lint-workflows
E2E_TARGETS += e2e-install
SLOW_TARGETS += release-from-packages e2e-release

# Where the image will be pushed, and where the files go.
REPOSITORY ?= localhost/tidepool
DIST ?= $(CURDIR)/dist
# Further arguments for `buildah build`.
BUILD_ARGS ?=

.PHONY: release release-image release-manifests

release: release-image release-manifests ## Build the image, the chart, install.yaml and the CLI into dist/ (root)

release-image: root
	@$(call apt-install,buildah)
	make/release.sh image $(DIST) $(REPOSITORY) $(VERSION) $(BUILD_ARGS)

release-manifests: $(if $(shell type -P helm),,tools)
	make/release.sh manifests $(DIST) $(REPOSITORY) $(VERSION)

# The base images are made from Debian's packages, with this machine's Rust and its copies of the crates and of uv.
SYSROOT = $(shell rustc --print sysroot)
release-from-packages: packages $(CACHE)/rootfs/debian.tar $(CACHE)/rootfs/builder.tar $(CACHE)/uv-$(UV_VERSION)/.done ## The same, pulling no image (root)
	cargo fetch --locked
	$(IMAGE) base $(CACHE)/rootfs/debian.name $(CACHE)/rootfs/debian.tar
	$(IMAGE) base $(CACHE)/rootfs/builder.name $(CACHE)/rootfs/builder.tar
	$(MAKE) release BUILD_ARGS="--pull-never --build-arg RUNTIME_IMAGE=$$(<$(CACHE)/rootfs/debian.name) \
		--build-arg BUILD_IMAGE=$$(<$(CACHE)/rootfs/builder.name) \
		--volume $(SYSROOT)/bin:/usr/local/sbin:ro --volume $(SYSROOT)/lib:/usr/local/lib:ro \
		--volume $(CACHE)/uv-$(UV_VERSION):/root/.cache/tidepool/uv-$(UV_VERSION):ro \
		--volume $${CARGO_HOME:-$$HOME/.cargo}/registry:/root/.cargo/registry"

$(CACHE)/rootfs/builder.tar: | packages
	@$(IMAGE) rootfs $@ apt g++,make

lint-workflows: packages $(CACHE)/actionlint/.done
	$(CACHE)/actionlint/bin/actionlint .github/workflows/*.yaml

$(CACHE)/actionlint/.done:
	@$(call conda-create,$(@D),actionlint)
	@touch $@

# $(call install-test,DIST,TEST FLAGS). Installs the last commit, not the working tree. Cargo moves the binary out of
# the target directory, where other tests need it, so the build puts the working tree's back. It also takes the files
# of a git checkout to never change, and would link the crates of an earlier commit if their fingerprints were left.
define install-test
rm -rf $(CARGO_TARGET_DIR)/debug/.fingerprint/tidepool-*
cargo install --locked --debug --force --bin tidepool --git file://$(CURDIR) --rev $$(git rev-parse HEAD) \
	--root $(CARGO_TARGET_DIR)/installed tidepool
cargo build --locked --bin tidepool
TIDEPOOL_DIST=$(1) TIDEPOOL_BIN=$(CARGO_TARGET_DIR)/installed/bin/tidepool \
	$(call e2e-test,install,--kubernetes $(OLDEST_KUBERNETES),,--nocapture --test-threads=1 $(2))
endef

# On the oldest Kubernetes, around the debug build's image.
e2e-install: sandbox images $(CACHE)/kubernetes-$(OLDEST_KUBERNETES)/.done
	make/release.sh manifests $(CARGO_TARGET_DIR)/dist localhost/tidepool dev
	$(call install-test,$(CARGO_TARGET_DIR)/dist,--skip archive)

e2e-release: sandbox images $(CACHE)/kubernetes-$(OLDEST_KUBERNETES)/.done ## Run jobs with what is in dist/ (root)
	$(call install-test,$(DIST))
