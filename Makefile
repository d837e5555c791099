# Tools go in .tools, named by version, so that a new pin is installed afresh.
NATS_CLI := v0.5.0
GOLANGCI := v2.15.0
nats_dir := $(CURDIR)/.tools/nats-$(NATS_CLI)
lint_dir ?= $(CURDIR)/.tools/golangci-lint-$(GOLANGCI)
# A cache shared with another checkout reports that one's files, without their nolint comments.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
py := $(CURDIR)/.tools/python/bin
uv_install := UV_SYSTEM_CERTS=1 "$(py)/uv" pip install -q --python "$(py)/python"

PREFIX ?= /usr/local

.PHONY: build install deb packages setup run demo test test-long test-firecracker test-packages test-guest python lint lint-main lint-temporal lint-python bench chaos fuzz

# The guest agent is PID 1 of a VM that may have no C library.
build:
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/sandstate
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' -o bin/ ./cmd/sandstate-guest

install: build
	install -D -t "$(DESTDIR)$(PREFIX)/bin" bin/sandstate bin/sandstate-guest

deb: build
	scripts/build-deb.sh

packages:
	@scripts/install-packages.sh

setup: packages build
	bin/sandstate setup

run: packages build
	bin/sandstate dev

demo: setup
	@scripts/demo.sh

# Instrumented, compression alone would make a boot take ten times as long.
# lint has run vet by then.
race := -race -vet=off -exec 'env GOGC=100' -gcflags=github.com/klauspost/compress/...=-race=false

test: SHORT := -short
# Compiling is half of a first run. These have every step share its results, and collect less often.
test test-long: export GOFLAGS := $(shell go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false
test test-long: export GOGC := 300
test-long: PACKAGES := test-long
# The end-to-end suite runs by itself, since its VMs want the cores.
test test-long: test-packages
	go build -o .tools/setup/ ./cmd/sandstate
	@$(MAKE) --no-print-directory -j3 test-guest lint-main lint-python lint-temporal $(if $(SHORT),,$(nats_dir)/nats)
	GORACE=atexit_sleep_ms=0 go test $(race) $(SHORT) -p 3 -timeout 30m $$(go list ./... | grep -v '/test$$')
	PATH="$(nats_dir):$$PATH" go test $(race) $(SHORT) -timeout 3h ./test

# This is setup, on the program as the tests build it, which saves compiling twice.
test-guest:
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' -o .tools/setup/ ./cmd/sandstate-guest
	.tools/setup/sandstate setup

test-packages:
	@scripts/install-packages.sh $(or $(PACKAGES),test)

SEED ?= 1
FAULTS ?= 200
STEPS ?= 5000
chaos: packages
	go test -v -count 1 -timeout 12h -run '^TestChaos$$' ./test -chaos.seed $(SEED) -chaos.faults $(FAULTS) -chaos.steps $(STEPS)

FUZZTIME ?= 30s
fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")" || exit; \
	done

# Needs firecracker and jailer on PATH. Without KVM or root it uses an emulated host.
test-firecracker: packages
	go run ./test/kvmhost -run '^TestReal' ./internal/vmm/firecracker ./test

lint: lint-main lint-temporal lint-python

lint-main: $(lint_dir)/golangci-lint
	@unformatted=$$(gofmt -l test/temporal $$(go list -f '{{.Dir}}' ./...)); test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	go vet ./...
	"$(lint_dir)/golangci-lint" run --allow-parallel-runners

lint-temporal: $(lint_dir)/golangci-lint
	cd test/temporal && "$(lint_dir)/golangci-lint" run --allow-parallel-runners

lint-python: python
	"$(py)/ruff" format --check .
	"$(py)/ruff" check .
	"$(py)/python" sdk/python/tools/make_sync.py --check
	cd sdk/python && "$(py)/mypy"

# The environment of the Python tests. It has the SDK as the checkout has it.
python: .tools/python/made
.tools/python/made: sdk/python/pyproject.toml sdk/python/requirements-test.txt
	python3 -m venv --clear .tools/python
	"$(py)/pip" install -q uv
	$(uv_install) -r sdk/python/requirements-test.txt -e sdk/python
	touch $@

# Temporal, PostgreSQL and restic are compared with if they are installed, or micromamba can fetch them.
bench: packages python
	$(uv_install) -r sdk/python/requirements-bench.txt
	-@command -v initdb >/dev/null || test -e /usr/lib/postgresql -o -e .tools/postgres || micromamba create -y -q -p "$(CURDIR)/.tools/postgres" -c conda-forge postgresql
	-@command -v temporal >/dev/null || test -e .tools/temporal || micromamba create -y -q -p "$(CURDIR)/.tools/temporal" -c conda-forge temporalio-cli
	-@command -v restic >/dev/null || test -e .tools/restic || micromamba create -y -q -p "$(CURDIR)/.tools/restic" -c conda-forge restic
	PATH="$$PATH:$(CURDIR)/.tools/restic/bin:$(CURDIR)/.tools/temporal/bin:$(CURDIR)/.tools/postgres/bin" go test -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 2h ./test

$(nats_dir)/nats:
	GOBIN="$(nats_dir)" go install github.com/nats-io/natscli/nats@$(NATS_CLI)

$(lint_dir)/golangci-lint:
	GOBIN="$(lint_dir)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI)
