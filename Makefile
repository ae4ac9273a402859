VERSION ?= $(shell git describe --tags --match 'v*' 2>/dev/null | sed 's/^v//' | grep . || echo "0.1.0-dev.$$(git rev-list --count HEAD 2>/dev/null || echo 0)")
FUZZTIME ?= 1m
TOOL = "$$(test/tools/fetch $(1))/bin/$(2)"

# The race detector needs a C compiler.
RACE := $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)

.PHONY: build demo test e2e twin advice fleet fleet-upgrade page vm lint soak bench bench-node bench-evidence bench-fleet bench-rollout bench-watching fuzz package clean

build: ## bin/crishim, one static binary, and bin/kubectl-crishim
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/crishim ./cmd/kubectl-crishim

demo: ## the same pods without and with crishim
	@go run ./test/demo

# The simulation runs without the race detector: its histories share nothing, and it would take minutes.
test: ## unit tests and the simulation; no root needed
	$(if $(RACE),,@echo "no C compiler, so no race detector"; [ -z "$$CI" ])
	go test $(RACE) $$(go list ./... | grep -v /test/sim$$)
	go test ./test/sim

e2e: ## scenarios on real nodes; needs root
	go test -tags e2e -count 1 -timeout 25m -parallel 10 -v ./test/e2e $(ARGS)

twin: ## the same pods on two real nodes, with and without crishim; needs root
	go test -tags e2e -count 1 -timeout 30m -v -run TestTwin ./test/twin $(ARGS)

advice: ## follow each piece of crishim's advice on a real node; needs root
	go test -tags e2e -count 1 -timeout 40m -parallel 12 -v -run TestAdvice ./test/advice $(ARGS)

fleet: ## helm, kubectl and Prometheus on a real cluster of three nodes; needs root
	go test -tags e2e -count 1 -timeout 15m -v -run TestFleet ./test/fleet $(ARGS)

fleet-upgrade: ## the upgrade of such a cluster from the last release's chart and image; needs root and the git history
	go test -tags e2e -count 1 -timeout 15m -v -run TestUpgradeFromTheLastRelease ./test/fleet $(ARGS)

page: ## the report's page in Chromium
	@test/tools/fetch browser >/dev/null
	go test -tags e2e -count 1 -v ./test/page $(ARGS)

vm: ## every rule and cause on cgroup v2, and an install, an upgrade and boots, under QEMU; needs root
	go test -tags e2e -count 1 -timeout 120m -parallel 3 -v ./test/vm $(ARGS)

lint:
	go build ./... && GOOS=darwin go build ./... && go vet -tags e2e,soak ./...
	$(call TOOL,lint,golangci-lint) run
	$(call TOOL,lint,shellcheck) $$(git grep -lE '^#!.*sh$$' -- ':!*.go' ':!*.md')

soak: ## 300 pod lifecycles under 100 kills and restarts; needs root
	go test -tags e2e,soak -count 1 -timeout 60m -v -run TestSoak ./test/e2e $(ARGS)

bench: build ## the cost of a call beside other proxies, and scale
	@test/tools/fetch bench >/dev/null
	go run ./test/bench $(ARGS)
	go test -run '^$$' -bench . -benchtime 1x -timeout 60m ./test/scale ./internal/config ./cmd/crishim
	go run ./test/bench burst

bench-node: ## memory, idle CPU and delays under a real kubelet; needs root
	go test -tags e2e -timeout 20m -run '^$$' -bench BenchmarkNode -benchtime 1x ./test/e2e $(ARGS)

bench-evidence: ## how long a probe's stop waits while crishim looks at its container; needs root
	go test -tags e2e -timeout 20m -run '^$$' -bench BenchmarkEvidence -benchtime 1x ./test/e2e $(ARGS)

bench-fleet: ## delays, writes, objects and a report of 1,000 agents, against a real API server; needs root
	go test -tags e2e -timeout 10m -run '^$$' -bench BenchmarkFleet -benchtime 1x -v ./test/fleet $(ARGS)

bench-rollout: ## requests lost in real rollouts, with preStop sleeps and with drain; needs root
	go run ./test/rollout/bench $(ARGS)

bench-watching: ## CPU for watching ten pods' traffic among 50,000 idle connections; needs root
	go test -tags e2e -timeout 10m -run '^$$' -bench BenchmarkWatching -benchtime 1x ./test/e2e $(ARGS)

fuzz: ## each fuzz target for FUZZTIME
	@git grep -E '^func Fuzz' -- '*_test.go' | sed -E 's|(.*)/[^/]*:func (Fuzz[A-Za-z]*).*|./\1 \2|' | \
		while read -r package target; do go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) "$$package" || exit; done

package: ## deb, rpm, tarballs, checksums, an OCI image and the kubectl plugin in dist/
	VERSION=$(VERSION) NFPM=$(call TOOL,package,nfpm) deploy/package/build dist
	VERSION=$(VERSION) deploy/package/build-plugin dist

clean:
	rm -rf bin dist
