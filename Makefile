GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
NATS_CLI_VERSION := v0.5.0
NATS_CLI := $(CURDIR)/bin/nats-$(NATS_CLI_VERSION)
TYPESCRIPT_VERSION := 7.1.2
MODULES := . test/system test/bench
# Checks, tools and the binaries that tests build are compiled as a release is, so they share one build cache.
STATIC := CGO_ENABLED=0 'GOFLAGS=$(strip $(shell go env GOFLAGS) -trimpath)'

.PHONY: build demo dist nats-cli test test-scale test-servers check compatible baseline baseline-reset lint bench bench-full bench-growth chaos soak fuzz simulate mutants

build: ## Build bin/delayer
	go build -o bin/delayer ./cmd/delayer

demo: build ## Show delayer at work on an embedded server
	@bin/delayer demo

# VERSION is for a source with no .git.
dist: ## Build the archives, the .deb files and their checksums in dist/; PLATFORMS=linux/amd64 builds fewer
	rm -rf dist
	env $(STATIC) go run ./deploy/pack -platforms '$(PLATFORMS)' -version '$(VERSION)'

# The end-to-end tests run alone, so that those with a load have the machine. "make check" does the vetting.
TEST := go test -race -vet=off -parallel 4 -timeout 15m -exec "env $(STATIC)"
test: nats-cli ## Run every test, with the race detector
	$(TEST) ./...
	cd test/system && $(TEST) $$(go list ./... | grep -v /e2e)
	cd test/system && $(TEST) ./e2e

test-scale: ## Run the tests of scale with 2 million messages, and the largest loads in full
	go test -C test/system ./e2e -run 'OfMany|ForMany|FarBehindHonours|ThreeKills|OfASourceArrivesOnce' -many 2000000 -timeout 30m -v

# Each gets a copy of go.mod. GOFLAGS carries it to the binaries that the tests build.
SERVERS := v2.12 latest
test-servers: ## Run the end-to-end tests against the oldest nats-server and the newest; SERVERS and RUN narrow it
	mkdir -p bin/servers
	for server in $(SERVERS); do \
	  mod=$(CURDIR)/bin/servers/$$server; cp go.mod $$mod.mod && cp go.sum $$mod.sum || exit 1; \
	  export GOFLAGS='$(shell go env GOFLAGS)'" -modfile=$$mod.mod"; \
	  go get github.com/nats-io/nats-server/v2@$$server && go list -m github.com/nats-io/nats-server/v2 && \
	  go test -race -count 1 -parallel 4 -timeout 20m -run '$(RUN)' -exec "env CGO_ENABLED=0 'GOFLAGS=$$GOFLAGS -trimpath'" ./test/system/e2e -elections || failed="$$failed $$server"; \
	done; test -z "$$failed" || { echo "failed on$$failed"; exit 1; }

compatible: ## Compare the Go API, the flags, the JSON and all else that is promised with the baseline
	env $(STATIC) go run ./test/system/release

baseline: ## Record additions in the baseline; it refuses a removal or a change
	env $(STATIC) go run ./test/system/release -record

baseline-reset: ## Record removals and changes too, and print each; only until the first release
	env $(STATIC) go run ./test/system/release -reset

check: ## Check the types of all code, tests too; the dashboard's needs Node.js
	export $(STATIC); for module in $(MODULES); do (cd $$module && go build -o /dev/null ./... && go vet ./...) || exit 1; done
	npx --yes --package typescript@$(TYPESCRIPT_VERSION) tsc --project sidecar/internal/dashboard/jsconfig.json

lint: $(GOLANGCI_LINT)
	export $(STATIC); for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yml ./...) || exit 1; done

$(GOLANGCI_LINT):
	env $(STATIC) GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

nats-cli: $(NATS_CLI) ## Install bin/nats, with which the tests run the manual
	ln -sf $(notdir $<) bin/nats

$(NATS_CLI):
	env $(STATIC) GOBIN=$(CURDIR)/bin/new go install -ldflags '-s -w' github.com/nats-io/natscli/nats@$(NATS_CLI_VERSION)
	mv bin/new/nats $@
	rmdir bin/new

bench: build ## Measure lateness and a burst beside the peers; BENCH passes flags on
	go build -o bin/nats-server github.com/nats-io/nats-server/v2
	cd test/bench && go run . -bin $(CURDIR)/bin $(BENCH)

bench-full: ## Measure everything, and write the table and the chart of docs/internals/performance.md
	$(MAKE) bench BENCH='-full -write $(CURDIR)/docs/internals/performance.md $(BENCH)'

FUZZTIME ?= 20s
FUZZ ?= .
fuzz: ## Fuzz each reader of input for FUZZTIME; FUZZ=Cron picks some
	for package in ./test/fuzz ./sidecar/internal/service; do \
		for target in $$(go test $$package -list '^Fuzz' | grep '^Fuzz' | grep -E '$(FUZZ)'); do \
			echo $$target; go test $$package -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x || exit 1; \
		done; \
	done

bench-growth: ## Show what each reader of input costs at ten times the size
	go test ./test/fuzz -run '^$$' -bench Growth -benchtime 30x -cpu 1

chaos: ## Harm a real cluster for 30 minutes, and check every answer and delivery; CHAOS passes flags on
	go test -C test/system ./chaos -run TestChaos -v -timeout 0 -for 30m $(CHAOS)

soak: ## Keep that load up for an hour with no faults, and require flat memory, goroutines and disk
	go test -C test/system ./chaos -run TestSoak -v -timeout 0 -for 1h $(CHAOS)

SEED ?= 1
SEEDS ?= 5000
simulate: ## Simulate SEEDS runs with faults, from SEED on, and replay the first 100
	go test ./sidecar -run Simulation -sim.seed $(SEED) -sim.seeds $(SEEDS) -sim.replays 100 -cpu 1 -timeout 0 -v

mutants: ## Take out each safeguard in turn, and require that the simulation and the end-to-end tests notice
	go run ./test/system/mutants
