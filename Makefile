.DEFAULT_GOAL := build
.PHONY: build build-kube build-bgp test test-race test-kube test-patroni test-bgp test-tools test-compat test-undone lint soak help

GOLANGCI := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
MODULES = $(dir $(shell find . -name go.mod -not -path './.*' -not -path '*/testdata/*'))

# Compiling client-go takes minutes for each set of flags, so every use of it has these.
SHARED_FLAGS = env CGO_ENABLED=0 'GOFLAGS=$(strip $(shell go env GOFLAGS) -trimpath)'

# Packages whose tests have a fake clock.
FAKE_CLOCK = $(sort $(patsubst ./%/,vipd/%,$(dir $(shell grep -rl --include='*_test.go' '"testing/synctest"' ./internal ./daemon ./election ./announce))))

include packaging/packaging.mk
include internal/lab/lab.mk

# vipd speaks only HTTP/1.1. The tag and the alignment make it smaller, on disk and in memory.
# The packages and the lab use them too.
build: ## Build bin/vipd, a static binary
	packaging/compile.sh bin/vipd '$(VERSION)'

build-kube: ## Build bin/vipd-kube, the companion for Kubernetes
	$(SHARED_FLAGS) go build -C cmd/vipd-kube -ldflags "-s -w -X main.version=$(VERSION)" -o ../../bin/vipd-kube

build-bgp: ## Build bin/vipd-bgp, the BGP speaker
	$(SHARED_FLAGS) go build -C cmd/vipd-bgp -ldflags "-s -w -X main.version=$(VERSION)" -o ../../bin/vipd-bgp

# Lab tests mostly wait, so many run at once, and the longest package starts first.
# They share one binary, which each package would otherwise link.
test: ## Run the unit and lab tests
	packaging/compile.sh bin/lab/vipd devel -buildvcs=false
	VIPD_BINARY=$${VIPD_BINARY:-$$PWD/bin/lab/vipd} go test -count=1 -p 3 -parallel 12 -timeout 10m ./internal/lab/e2e ./...

# Of the simulator's tests, only TestSeeds has more than one goroutine. In the others
# the detector can find nothing, and would need ten minutes for it.
# With a fake clock and several processors, Go's detector itself can crash. It finds races on one too.
test-race: ## Run the unit tests under the race detector
	go test -race -count=1 -short -timeout 20m $$(go list ./... | grep -v -e /internal/lab -e /e2e -e /netif/large -e /election/sim | grep -vx $(addprefix -e ,$(FAKE_CLOCK)))
	go test -race -count=1 -short -timeout 20m -cpu 1 -parallel 2 $(FAKE_CLOCK)
	go test -race -count=1 -short -timeout 20m ./election/sim -run '^TestSeeds$$'

test-kube: ## Test vipd-kube: its unit tests, then with a real API server and kube-proxy
	$(SHARED_FLAGS) go test -C cmd/vipd-kube -count=1 -timeout 10m ./...
	internal/lab/kube/test.sh

# One package at a time: some of these keep every CPU busy on purpose.
test-tools: ## Run the tests that need keepalived or promtool, or a machine to themselves
	internal/lab/tagged.sh tools

test-patroni: ## Test the recipe for PostgreSQL with real Patroni and etcd
	internal/lab/tagged.sh patroni

test-bgp: build-bgp ## Test vipd-bgp, then the recipes for routed addresses, with real BIRD and FRR
	$(SHARED_FLAGS) go test -C cmd/vipd-bgp -count=1 -parallel 12 -timeout 10m -tags bgp ./...
	internal/lab/tagged.sh bgp

test-compat: ## Test against each released commit: exported names, upgrades, mixed clusters
	internal/lab/compat/test.sh

test-undone: ## Take fixes out of the real code, and see that the simulator catches each old fault
	go test -count=1 -timeout 30m -tags undone ./election/sim -run '^TestUndone'

soak: ## Run 100,000 simulated clusters and 300 faults on real daemons, without a quorum and with one
	go test -count=1 -v -timeout 60m ./election/sim -run TestSeeds -seeds 100000 -quorum-seeds 100000
	go test -count=1 -v -timeout 60m -tags soak ./internal/lab/chaos

# With -exec, the flags apply to what the linter reads, and not to its own build.
lint: ## Check go.mod, and run go vet and golangci-lint, in every module and on the tests too
	set -e; for module in $(MODULES); do \
		go mod tidy -C $$module -diff || { echo "run: go mod tidy -C $$module" >&2; exit 1; }; \
		$(SHARED_FLAGS) go vet -C $$module -tags vm,tools,soak,manual,compat,undone,kube,patroni,bgp ./...; \
		go run -C $$module -exec "$(SHARED_FLAGS)" $(GOLANGCI) run; \
	done

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 14
