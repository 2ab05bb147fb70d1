# "make help" lists the targets, and CONTRIBUTING.md says when to use each.

# The released version is this commit. The upgrade test and the benchmark build it from git history.
RELEASED_COMMIT := e8b8cc8
RELEASED := bin/delayer-$(RELEASED_COMMIT)

# Tools are installed with "go install", so they are in no go.mod and users never download them.
TOOLS := $(CURDIR)/bin
GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)
NATS_CLI_VERSION := v0.5.0
NATS_CLI := $(TOOLS)/nats-$(NATS_CLI_VERSION)
NFPM_VERSION := v2.48.0
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)
TYPESCRIPT_VERSION := 7.1.2

MODULES := . test/system test/bench

# Checks, tools and the binaries that tests build are all compiled with the settings of a release,
# so that they share one build cache.
STATIC := CGO_ENABLED=0 'GOFLAGS=$(strip $(shell go env GOFLAGS) -trimpath)'

# Every target with a "##" comment is a command and not a file.
.PHONY: $(shell sed -n 's/^\([a-z-]*\):.*\#\# .*/\1/p' $(MAKEFILE_LIST))

##@ Build

build: ## Build bin/delayer
	go build -o bin/delayer ./cmd/delayer

demo: build ## Show delayer at work on an embedded server
	@bin/delayer demo

# VERSION is needed only when the source has no .git directory.
dist: $(NFPM) ## Build archives, .deb and .rpm packages in dist/; PLATFORMS=linux/amd64 builds fewer
	rm -rf dist
	env $(STATIC) go run ./deploy/pack -nfpm '$(NFPM)' -platforms '$(PLATFORMS)' -version '$(VERSION)'

released: $(RELEASED) ## Build the released version from git history, as bin/delayer-released
	@ln -sf $(notdir $<) bin/delayer-released

$(RELEASED):
	@git cat-file -e '$(RELEASED_COMMIT)^{commit}' || \
	  { echo 'Commit $(RELEASED_COMMIT) is not in this clone. Run "git fetch --unshallow".'; exit 1; }
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && \
	  git archive $(RELEASED_COMMIT) | tar -x -C "$$source" && \
	  env $(STATIC) go build -C "$$source" -buildvcs=false -o '$(CURDIR)/$@' \
	    -ldflags '-X github.com/nats-delayer/delayer/internal/version.stamp=0.0.0-released' ./cmd/delayer

help: ## List the targets
	@awk -F ':.*## ' '/^##@/ { print "\n" substr($$0, 5) } /^[a-z-]+:.*## / { printf "  %-17s %s\n", $$1, $$2 }' \
	  $(MAKEFILE_LIST)

##@ Check

check: ## Build and vet every module, and check the dashboard's types, which needs Node.js
	export $(STATIC); for module in $(MODULES); do \
	  go build -C $$module -o /dev/null ./... && go vet -C $$module ./... || exit 1; \
	done
	npx --yes --package typescript@$(TYPESCRIPT_VERSION) tsc --project sidecar/internal/dashboard/jsconfig.json

lint: $(GOLANGCI_LINT) ## Lint every module
	export $(STATIC); for module in $(MODULES); do \
	  (cd $$module && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yml ./...) || exit 1; \
	done

tidy: ## Tidy the go.mod of every module
	for module in $(MODULES); do go mod tidy -C $$module || exit 1; done
	env $(STATIC) go test -C test/system ./layout -count 1 -run 'GoMod'

GUARD := env $(STATIC) go run -C test/system ./release

compatible: ## Compare the Go API, flags, JSON, subjects and all other promises with the baseline
	$(GUARD) check

baseline: ## Record additions in the baseline; released entries cannot be removed or changed
	$(GUARD) record

baseline-release: ## Mark every recorded addition as released, which cannot be undone
	$(GUARD) release

##@ Test

test-quick: ## Run the packages' own tests and the import rules, without the race detector (under a minute)
	env $(STATIC) go test -vet=off ./...
	env $(STATIC) go test -C test/system -vet=off -count 1 ./layout

# "make check" does the vetting. The end-to-end tests run alone, so that those with a load have the
# whole machine. The system tests are never cached, because Go cannot see all the files that they use.
TEST := go test -race -vet=off -parallel 4 -timeout 18m -exec "env $(STATIC)"

# These end-to-end tests take the longest. Each is matched by the start of its name, so a new one begins with TestLong.
LONG_TESTS := Long EachMessageOfASourceArrivesOnce NothingLeavesAfterAPause AStartReadsLittle ScalingUpAndDownManyTimes \
  AnExportOfManyImports ASidecarThatIsFarBehindHonours StatusAndListAnswerForMany AKeeperThatCannotRead \
  EveryFeatureWorksFromALeaf ASlowCoreSubscriberGetsAll ASourceTakesNothingAgainAfterTheControlBucket \
  ManyBlocksAndHolds ALoginThatMayNotCloseTheLog EachPermissionThatWorkLacks AFilterThatIsChangedAndChangedBack \
  AnOriginThatIsRestoredFromItsBackup AHealthyOriginHasNo ProcessesScaleOutAndInUnderLoad AGroupOfProcessesScales \
  ManyDroppedMessagesBetweenOtherSubjects ADistantSidecarWithTheMostPartitions AnExportThatFailsOrIsInterrupted \
  MessagesThatTheOriginDropsBefore AMessageThatIsTooLargeForTheLogIs AnOriginThatIsCreatedAgainIsRead \
  AnOriginThatIsRestoredFromAnOlderBackup ASourceThatIsChangedWhileItLags ASourceThatIsRemovedAndAddedAgain \
  AQuotaThatIsReachedIsNamed FullStorageDeliversWhileBlocksFill FullStorageKeepsCancelRecordsFrom \
  RoutesCostRequestsForEachStream AnInstanceWithOtherFlagsGoesBy APartitionFlowsUntilItsNextOwner
LONG := ^Test($(subst $() ,|,$(LONG_TESTS)))

test: nats-cli $(NFPM) ## Run every test but the upgrade and the longest, with the race detector
	$(TEST) ./...
	cd test/system && $(TEST) -count 1 $$(go list ./... | grep -v -e /e2e -e /upgrade)
	cd test/system && $(TEST) -count 1 -skip '$(LONG)' ./e2e
	env $(STATIC) go test -C test/bench -vet=off -count 1 ./...

test-upgrade: released ## Upgrade a running fleet, and a store, from the released version to this one
	env $(STATIC) go test -C test/system -vet=off -count 1 -v ./upgrade

##@ Test at length

test-long: nats-cli ## Run the end-to-end tests that "make test" leaves out for their length
	cd test/system && $(TEST) -count 1 -run '$(LONG)' ./e2e

MANY ?= 2000000
test-scale: ## Run the tests of scale with MANY messages (2 million), and the largest loads in full
	go test -C test/system ./e2e -timeout 30m -v -many $(MANY) \
	  -run 'OfMany|ForMany|FarBehindHonours|ThreeKills|OfASourceArrivesOnce'

test-full: ## Run every case of the tests of full storage; RUN narrows it
	env $(STATIC) go test -C test/system ./e2e -vet=off -count 1 -timeout 60m -full -run '$(or $(RUN),FullStorage)'

# Each server version gets a copy of go.mod, and GOFLAGS carries that copy to the binaries that the
# tests build. It takes a replace directive to go below the version that the root module requires.
SERVERS := v2.12 latest
SERVER_MODULE := github.com/nats-io/nats-server/v2
test-servers: ## Run the end-to-end tests on the oldest and newest nats-server; SERVERS and RUN narrow it
	mkdir -p bin/servers
	cd test/system && for server in $(SERVERS); do \
	  copy=$(CURDIR)/bin/servers/$$server; \
	  cp go.mod $$copy.mod && cp go.sum $$copy.sum || exit 1; \
	  export GOFLAGS='$(shell go env GOFLAGS)'" -modfile=$$copy.mod"; \
	  version=$$(go list -m -f '{{.Version}}' $(SERVER_MODULE)@$$server) && \
	  echo "nats-server $$version" && \
	  go mod edit -replace $(SERVER_MODULE)=$(SERVER_MODULE)@$$version && \
	  go list -mod=mod -deps -test ./e2e tool >/dev/null && \
	  go test -race -count 1 -parallel 4 -timeout 20m -run '$(RUN)' \
	    -exec "env CGO_ENABLED=0 'GOFLAGS=$$GOFLAGS -trimpath'" ./e2e -elections || failed="$$failed $$server"; \
	done; test -z "$$failed" || { echo "failed on$$failed"; exit 1; }

SEED ?= 1
SEEDS ?= 5000
simulate: ## Simulate SEEDS runs with faults, starting at SEED, and replay the first 100
	go test ./sidecar -run Simulation -sim.seed $(SEED) -sim.seeds $(SEEDS) -sim.replays 100 -cpu 1 -timeout 0 -v

mutants: ## Remove one safeguard at a time, and require that the simulation and the end-to-end tests notice
	go run -C test/system ./mutants

chaos: ## Inject faults into a real cluster for 30 minutes, and audit it; CHAOS passes flags on
	go test -C test/system ./chaos -run TestChaos -v -timeout 0 -for 30m $(CHAOS)

soak: ## Run that load for an hour with no faults, and require flat memory, goroutines and disk
	go test -C test/system ./chaos -run TestSoak -v -timeout 0 -for 1h $(CHAOS)

chaos-sources: nats-cli ## Source 100,000 messages on a real cluster through faults, changes and a restore; SEED picks the steps
	go test -C test/system ./chaos -run TestSources -v -count 1 -timeout 30m -orders 100000 -seed $(SEED) $(CHAOS)

FUZZTIME ?= 20s
FUZZ ?= .
fuzz: ## Fuzz each parser of input for FUZZTIME; FUZZ=Cron picks some
	@for file in $$(grep -rl --include '*_test.go' '^func Fuzz' .); do \
	  for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\).*/\1/p' $$file | grep -E '$(FUZZ)'); do \
	    echo $$target; ran=yes; \
	    go test -C $$(dirname $$file) -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x || exit 1; \
	  done; \
	done; test -n "$$ran" || { echo 'No fuzz test matches FUZZ=$(FUZZ).'; exit 1; }

##@ Measure

# Both versions of delayer are built with the same settings, so that only their code differs.
BENCH_RELEASED := -released $(CURDIR)/$(RELEASED)
bench: $(RELEASED) ## Measure lateness and a burst beside the released version and other schedulers; BENCH passes flags on
	env $(STATIC) go build -o bin/delayer ./cmd/delayer
	env $(STATIC) go build -o bin/nats-server $(SERVER_MODULE)
	env $(STATIC) go run -C test/bench . -bin $(CURDIR)/bin $(BENCH_RELEASED) $(BENCH)

bench-full: ## Measure everything, and write the tables and the chart of docs/internals/performance.md
	$(MAKE) bench BENCH_RELEASED= BENCH='-full -write $(CURDIR)/docs/internals/performance.md $(BENCH)'

bench-growth: ## Show what each parser of input costs at ten times the size
	go test ./test/fuzz ./swap/internal/expression -p 1 -run '^$$' -bench Growth -benchtime 30x -cpu 1

##@ Tools

nats-cli: $(NATS_CLI) ## Install bin/nats, with which the tests run the manual's commands
	ln -sf $(notdir $<) $(TOOLS)/nats

# $(call install,PACKAGE,VERSION) builds a tool and stores it under the name of the rule's target.
define install
	env $(STATIC) GOBIN=$@.new go install -ldflags '-s -w' $(1)@$(2)
	mv $@.new/$(notdir $(1)) $@
	rmdir $@.new
endef

$(GOLANGCI_LINT):
	$(call install,github.com/golangci/golangci-lint/v2/cmd/golangci-lint,$(GOLANGCI_LINT_VERSION))

$(NATS_CLI):
	$(call install,github.com/nats-io/natscli/nats,$(NATS_CLI_VERSION))

$(NFPM):
	$(call install,github.com/goreleaser/nfpm/v2/cmd/nfpm,$(NFPM_VERSION))
