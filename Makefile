VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

.PHONY: build test bench lint

build: ## Build bin/autonomic
	go build -ldflags '-s -w -X autonomic/workers.Version=$(VERSION)' -o bin/autonomic ./cmd/autonomic

test: build ## Run every test
	go test -timeout 45m ./...

bench: build ## Measure speed beside the peers that are on the PATH
	go run ./test/bench $(BENCH)

lint: ## Run golangci-lint and go vet
	golangci-lint run ./...
	go vet ./...
