# For deploy and undeploy: a folder of manifests/overlays, and the image that you built from the Dockerfile.
OVERLAY ?= default
IMAGE ?= rollcall:$(VERSION)
# For deploy: how many seconds each step may take.
TIMEOUT ?= 300
# For bench: the parts to run. PEER_URL, PEER_PID, PEER_CA and PEER_JOBSET name the peers to compare with.
PARTS ?=
# For static: the Cargo profile. The image and the benchmark use dist.
PROFILE ?= release
# For test: how many tests run in parallel. They spend much of their time waiting for the control plane.
THREADS ?= $(shell echo $$((2 * $$(nproc))))
# For e2e: the profile of the binary under test.
E2E_PROFILE ?= dev
# For unit and e2e: a filter on the tests' names.
ONLY ?=
# For fixtures: the commit of the release whose binary is in ROLLCALL.
RELEASE ?=

VERSION = $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
TARGET := $(or $(CARGO_TARGET_DIR),target)
DEBUG_BINARY := $(TARGET)/debug/rollcall

# Kubernetes' programs collect garbage less often, which uses more memory and less CPU.
test e2e: export GOGC = 300

.PHONY: build demo run fetch unit test lint e2e bench fixtures static crds chart version deploy undeploy

build:
	cargo build --locked

demo: certs/tls.crt
	@scripts/demo $(DEBUG_BINARY)

run: certs/tls.crt
	$(DEBUG_BINARY) serve

certs/tls.crt: | build
	$(DEBUG_BINARY) certs --dir certs

# Installs the tools that lint, test and e2e would otherwise install when they first run.
fetch:
	scripts/control-plane
	scripts/tool cargo-deny
	scripts/tool promtool
	scripts/tool ruff
	tests/e2e/run --fetch

# The tests in src/, which need no cluster and no other program.
unit:
	cargo test --locked --bin rollcall -- $(ONLY)

test:
	scripts/control-plane
	scripts/tool helm
	scripts/tool promtool
	cargo test --locked -- --test-threads $(THREADS)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	cargo clippy --locked --test e2e -- --deny warnings
	shellcheck .ci/run scripts/* tests/e2e/run tests/e2e/cluster tests/e2e/images src/agent/shell/daemon.sh src/addons/spark/spark-env.sh
	ruff=$$(scripts/tool ruff) && "$$ruff" check && "$$ruff" format --check
	deny=$$(scripts/tool cargo-deny) && "$$deny" --locked check licenses bans sources

e2e:
	$(MAKE) static PROFILE=$(E2E_PROFILE)
	tests/e2e/run $(TARGET)/$(E2E_PROFILE:dev=debug)/rollcall $(ONLY)

bench:
	$(MAKE) static PROFILE=dist
	ROLLCALL=$(abspath $(TARGET)/dist/rollcall) cargo bench --locked --profile dev --bench figures -- $(PARTS)

fixtures:
	cargo bench --locked --profile dev --bench figures -- record $(RELEASE)

# Only the last crate gets these flags, so this build shares its dependencies with any other build in its profile.
static:
	cargo rustc --locked --profile $(PROFILE) --bin rollcall -- -C target-feature=+crt-static -C strip=symbols

crds: build
	$(DEBUG_BINARY) crds | awk -v folders='mpijob spark-history pipeline' 'BEGIN { split(folders, folder) } \
		/^---$$/ { file = "manifests/components/" folder[++n] "/crd.yaml"; $$0 = "# Written by `make crds`." } { print >file }'
	$(MAKE) chart

chart:
	rm -rf manifests/chart/files
	scripts/chart-files manifests/chart/files

# After a change of the version in Cargo.toml.
version:
	cargo update --workspace
	scripts/copy-version $(VERSION) .

deploy:
	TIMEOUT=$(TIMEOUT) scripts/deploy apply $(OVERLAY) $(IMAGE)

undeploy:
	scripts/deploy delete $(OVERLAY) $(IMAGE)
