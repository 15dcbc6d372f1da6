# The upgrade from the last release to the working tree.
E2E_TARGETS += e2e-upgrade
BENCH_TARGETS += bench-backlog

RELEASED := fcf4d0182aecb2aaa59a02770de46f990a5d4b2a
RELEASED_DIR := $(CACHE)/released/$(RELEASED)

e2e-upgrade: sandbox images $(RELEASED_DIR)/image.tar ## Upgrade from the last release under a running job (root)
	TIDEPOOL_RELEASED=$(RELEASED_DIR) $(call e2e-test,upgrade)

bench-backlog: sandbox images $(RELEASED_DIR)/image.tar ## How soon a backlog has its pods, beside the last release (root)
	BACKLOG_PEER=$(RELEASED_DIR)/stage/out/usr/local/bin/tidepool $(call in-sandbox) \
		cargo bench --locked --profile dev --package tidepool-e2e --bench backlog

# The release shares the working tree's compiled dependencies. Cargo tells workspace packages apart by name and
# version, not by where they are, so the copy gets a version and a binary's name of its own. Otherwise each
# build would overwrite the other's files, or take them for its own.
$(RELEASED_DIR)/image.tar: | packages $(CACHE)/rootfs/debian.tar
	@git cat-file -e '$(RELEASED)^{commit}' || { \
		echo 'The released commit $(RELEASED) is not in this clone. If it is shallow, run `git fetch --unshallow`.' >&2; \
		exit 1; }
	@echo 'Building the image of the last release (once)'
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $(RELEASED) | tar --extract --touch --directory $(@D)/source
	cd $(@D)/source && sed -i '/^name = "tidepool"$$/,/^version/ s/^version.*/version = "0.0.0"/' Cargo.toml Cargo.lock
	cd $(@D)/source && mkdir -p src/bin && mv src/main.rs src/bin/tidepool-released.rs
	CARGO_INCREMENTAL=0 cargo build --locked --manifest-path $(@D)/source/Cargo.toml --bin tidepool-released
	install -D $(CARGO_TARGET_DIR)/debug/tidepool-released $(@D)/stage/out/usr/local/bin/tidepool
	$(IMAGE) tidepool $@ $(@D)/stage $(CACHE)/rootfs/debian.tar released $(@D)/source/Dockerfile

# $(call api,SOURCE,OUT). Only rustdoc is told to allow its JSON format: told so too, cargo would rebuild everything.
api = rm -f $(CARGO_TARGET_DIR)/doc/tidepool.json && RUSTDOC=$(SEMVER)/rustdoc \
	cargo rustdoc --locked --manifest-path $(1)/Cargo.toml --lib -- -Zunstable-options --output-format json \
	--document-private-items --document-hidden-items --cap-lints allow && mv $(CARGO_TARGET_DIR)/doc/tidepool.json $(2)
SEMVER := $(CACHE)/semver

.PHONY: semver
semver: $(SEMVER)/bin/cargo-semver-checks $(RELEASED_DIR)/image.tar ## Check the Rust API against the last release's (root)
	printf '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$$@"\n' | install /dev/stdin $(SEMVER)/rustdoc
	$(call api,$(RELEASED_DIR)/source,$(SEMVER)/released.json)
	$(call api,.,$(SEMVER)/current.json)
	$< semver-checks --baseline-rustdoc $(SEMVER)/released.json --current-rustdoc $(SEMVER)/current.json --release-type patch

$(SEMVER)/bin/cargo-semver-checks: | rust
	cargo install --locked --root $(SEMVER) cargo-semver-checks@0.51.0
