# Programs and images for the sandbox. Only Debian's packages are installed on the host; the rest is in $(CACHE).
SANDBOX_PACKAGES := busybox-static conntrack g++ iproute2 iptables libseccomp2 mmdebstrap openssl python3-venv util-linux
APT_PACKAGES += $(SANDBOX_PACKAGES) buildah git shellcheck

CONDA_PACKAGES := kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm etcd coredns prometheus
# Debian's Prometheus is here for promtool, which conda-forge's lacks.
UNPACKED_PACKAGES := containerd runc containernetworking-plugins prometheus
# The images that every sandbox has.
SPARK_VERSIONS := 4.3.0 3.5.10
# The Java of each official image.
JAVA.3.5.10 := 11
JAVA.4.0.1 := 17
JAVA.4.1.2 := 21
JAVA.4.3.0 := 21
JAVA.4.3.0-java25 := 25

CONDA = $(or $(shell type -P micromamba mamba conda | head -1),$(MAMBA_EXE),$(CONDA_EXE),$(error \
	Kubernetes comes from conda-forge, and none of micromamba, mamba and conda is on the PATH. Install one of them))
# $(call conda-create,PREFIX,PACKAGES)
conda-create = rm -rf $(1) && $(CONDA) create --yes --quiet --prefix $(1) --override-channels --channel conda-forge $(2)
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
IMAGE := e2e/images/build.sh
SHARED_IMAGES := $(CACHE)/images/pause.tar $(SPARK_VERSIONS:%=$(CACHE)/images/spark-%.tar)

.PHONY: rust root packages sandbox-packages tools sandbox images release-images

rust:
	@type -P cargo >/dev/null || { echo 'Rust is missing: cargo is not on the PATH. Install Rust 1.95 or later.' >&2; exit 1; }

root:
	@[[ $$EUID == 0 ]] || { echo 'The sandbox runs a real kubelet, which needs root. Run: sudo -E env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 1; }

# $(call apt-install,PACKAGES)
apt-install = missing=$$(for p in $(sort $(1)); do \
		[[ $$(dpkg-query -Wf '$${db:Status-Status}' $$p 2>/dev/null) == installed ]] || echo $$p; done); \
	if [[ $$missing ]]; then \
		echo Installing $$missing; \
		$(AS_ROOT) apt-get update -qq || echo 'Some package lists could not be refreshed; trying with the rest.'; \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-remove $$missing; \
	fi

packages: rust
	@$(call apt-install,$(APT_PACKAGES))

sandbox-packages: rust
	@$(call apt-install,$(SANDBOX_PACKAGES))

tools: $(CACHE)/tools/.done

sandbox: root packages tools $(CACHE)/runtime/.done
	@cargo build --locked --package tidepool-e2e --bin sandbox

images: root packages $(CACHE)/store stage $(CARGO_TARGET_DIR)/images/tidepool.tar

# For benchmarks: our programs share the cores with what is timed, so they are built as users get them.
release-images:
	$(MAKE) images PROFILE=release IMAGE_TARGETS='stage-tidepool stage-launcher stage-probe stage-jdbc stage-uv'

$(CACHE)/tools/.done:
	@echo 'Fetching Kubernetes, Helm and Prometheus (once)'
	@$(call conda-create,$(@D),$(CONDA_PACKAGES))
	@touch $@

$(CACHE)/kubernetes-%/.done:
	@echo 'Fetching Kubernetes $* (once)'
	@$(call conda-create,$(@D),kubernetes-server=$*)
	@touch $@

# Unpacked, not installed: Debian's containerd would replace Docker's, and start a service.
$(CACHE)/runtime/.done: | sandbox-packages
	@echo 'Fetching containerd and runc (once)'
	@rm -rf $(@D) && mkdir -p $(@D)
	@cd $(@D) && fetch() { apt-get download -qq -o APT::Sandbox::User=root $(UNPACKED_PACKAGES); } \
		&& { fetch || { apt-get update -qq || true; fetch; }; }
	@cd $(@D) && for deb in *.deb; do dpkg-deb --extract $$deb . && rm $$deb; done
	@touch $@

$(CACHE)/python/.done: | packages
	@/usr/bin/python3 -m venv --clear $(@D)
	@$(@D)/bin/pip install --quiet ruff==0.17.8 mypy==2.5.0
	@touch $@

$(CACHE)/rootfs/python.tar: | sandbox-packages
	@echo 'Building a Debian with Python (once, about a minute)'
	@$(IMAGE) rootfs $@ essential python3,procps,tini,libnss-wrapper,libstdc++6

$(CACHE)/rootfs/debian.tar: | packages
	@echo 'Building a small Debian (once, about a minute)'
	@$(IMAGE) rootfs $@ apt netbase

$(CACHE)/images/pause.tar: | sandbox-packages
	@$(IMAGE) pause $@

$(CACHE)/images/spark-%.tar: $(CACHE)/rootfs/python.tar
	@echo 'Building the image of Spark $* on Java $(JAVA.$*) (once, about a minute)'
	@$(call conda-create,$@.java,--no-deps openjdk=$(JAVA.$*))
	@$(IMAGE) pyspark $@.spark $(firstword $(subst -, ,$*))
	@$(IMAGE) spark $@ $* $< $@.spark $@.java/lib/jvm
	@rm -r $@.spark $@.java

$(CACHE)/store: $(SHARED_IMAGES) | $(CACHE)/runtime/.done
	@echo 'Unpacking the images (once)'
	@$(IMAGE) store $@ $^

# `stage` always runs, and leaves files that did not change alone.
$(CARGO_TARGET_DIR)/images/tidepool.tar: stage $(CACHE)/rootfs/debian.tar
	@if [[ ! -f $@ || $$(find $(STAGE) Dockerfile -cnewer $@ -print -quit) ]]; then \
		echo "Building Tidepool's image"; \
		$(IMAGE) tidepool $@ $(dir $(STAGE)) $(CACHE)/rootfs/debian.tar; \
	fi
