VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)

# .ci/install puts the programs that tests and linters need here.
export TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/autonomic-test
WITH_TOOLS = PATH="$$PATH:$(TOOLS)/services/bin:$(TOOLS)/checks/bin:$(TOOLS)/llama/bin"
ifneq ($(wildcard $(TOOLS)/minilm.gguf),)
export AUTONOMIC_TEST_EMBEDDING_MODEL ?= $(TOOLS)/minilm.gguf
endif
ifneq ($(wildcard $(TOOLS)/chat-models),)
export AUTONOMIC_TEST_CHAT_MODELS ?= $(TOOLS)/chat-models
endif

.PHONY: build test bench lint install dist help

build: ## Build bin/autonomic
	go generate ./sandbox/vm/...
	go build -ldflags '-s -w -X autonomic/workers.Version=$(VERSION)' -o bin/autonomic ./cmd/autonomic

test: build ## Run every test, on a Postgres of its own
	bash .ci/install services
	$(WITH_TOOLS) go test -count=1 -timeout 65m ./...

bench: build ## Measure speed beside the peers that are on the PATH
	$(WITH_TOOLS) go run ./test/bench $(BENCH)

lint: ## Run golangci-lint, go vet and shellcheck
	PATH="$(TOOLS)/checks/bin:$$PATH" golangci-lint run ./...
	go vet ./...
	shellcheck .ci/* deploy/*.sh deploy/*/*.sh

install: build ## Install under PREFIX, by default ~/.local
	sh deploy/install.sh "$(PREFIX)"

dist: build ## Write an archive, a .deb and their checksums to dist/
	bash deploy/dist.sh "$(VERSION)" dist

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' $(MAKEFILE_LIST)
