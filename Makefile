GOLANGCI_LINT_VERSION := v2.15.0
PROTOC_GEN_GO_VERSION := v1.36.12

# Tools are kept by version, so that raising one above installs it.
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
PROTOC_GEN_GO := bin/protoc-gen-go-$(PROTOC_GEN_GO_VERSION)/protoc-gen-go

# Binaries are static, and are tested as they are built.
export CGO_ENABLED ?= 0

SUDO     := $(if $(filter 0,$(shell id -u)),,sudo)
FUZZTIME ?= 10s

# An invite is pasted text, so neither make nor the shell may expand it.
override INVITE := $(value INVITE)
export INVITE

.PHONY: build up test lint demo bench generate fuzz clean

build:
	go build -trimpath -o bin/tunneld ./cmd/tunneld

# The invite goes through standard input, where other users cannot see it.
up: build
ifeq ($(INVITE),)
	$(SUDO) bin/tunneld up --host $(ARGS)
else
	printf '%s\n' "$$INVITE" | $(SUDO) bin/tunneld up - $(ARGS)
endif

# Go's test cache cannot see that e2e depends on the binary that it builds.
# Lab tests mostly wait, so more of them run at once than there are CPUs.
test:
	@scripts/need lab
	go test -count=1 -parallel=4 $(ARGS) ./...

lint: $(GOLANGCI_LINT)
	go vet ./...
	$(GOLANGCI_LINT) run

demo:
	@scripts/need lab demo
	@go run ./internal/cmd/demo

bench:
	@scripts/need lab bench
	@go run ./internal/cmd/bench $(ARGS)

generate: $(PROTOC_GEN_GO)
	@scripts/need generate
	protoc --plugin=$(PROTOC_GEN_GO) --go_out=. --go_opt=module=tunneld internal/pb/*.proto

fuzz:
	@scripts/fuzz $(FUZZTIME)

clean:
	rm -rf bin

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(PROTOC_GEN_GO):
	GOBIN="$(CURDIR)/$(@D)" go install google.golang.org/protobuf/cmd/protoc-gen-go@$(PROTOC_GEN_GO_VERSION)
