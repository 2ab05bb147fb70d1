GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
MODULES := . test/bench

.PHONY: build demo test test-scale check lint bench bench-full

build: ## Build bin/delayer
	go build -o bin/delayer ./cmd/delayer

demo: build ## Show delayer at work on an embedded server
	@bin/delayer demo

# One package at a time, so that the load tests have the machine. Most others wait more than they work.
test: ## Run every test, with the race detector
	go test -race -p 1 -parallel 4 ./...

test-scale: ## Run the tests of scale with 2 million messages
	go test ./test/e2e -run 'OfMany|ForMany' -many 2000000 -timeout 30m -v

check: ## Check the types of all code, tests too
	for module in $(MODULES); do (cd $$module && go build -o /dev/null ./... && go vet ./...) || exit 1; done

lint: $(GOLANGCI_LINT)
	for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yml ./...) || exit 1; done

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

bench: build ## Measure lateness and a burst beside the peers; BENCH passes flags on
	go build -o bin/nats-server github.com/nats-io/nats-server/v2
	cd test/bench && go run . -bin $(CURDIR)/bin $(BENCH)

bench-full: ## Measure everything, and write the table and the chart of docs/performance.md
	$(MAKE) bench BENCH='-full -write $(CURDIR)/docs/performance.md $(BENCH)'
