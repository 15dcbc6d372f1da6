# A packaged chart cannot reach outside its folder, so it has a copy of crds/.
LINT_TARGETS += lint-chart-crds

lint-chart-crds:
	diff -ru crds charts/tidepool/definitions || { echo 'The chart is out of date: run `make generate`.' >&2; exit 1; }

.PHONY: generate-chart-crds
generate: generate-chart-crds
generate-chart-crds: stage-tidepool
	$(BUILT)/tidepool crds --dir charts/tidepool/definitions

# Cargo.toml has the one version number.
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
versioned-chart = sed 's/^version: .*/version: $(VERSION)/; s/^appVersion: .*/appVersion: "$(VERSION)"/'
LINT_TARGETS += lint-chart-version

lint-chart-version:
	$(versioned-chart) charts/tidepool/Chart.yaml | diff -u charts/tidepool/Chart.yaml - \
	|| { echo 'The chart is out of date: run `make generate`.' >&2; exit 1; }

.PHONY: generate-chart-version
generate: generate-chart-version
generate-chart-version:
	$(versioned-chart) --in-place charts/tidepool/Chart.yaml
