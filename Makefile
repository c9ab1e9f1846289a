GOLANGCI_LINT_VERSION := v2.15.0
PROTOC_GEN_GO_VERSION := v1.36.12
NFPM_VERSION          := v2.45.2
ACTIONLINT_VERSION    := v1.7.12

# Tools are kept by version, so that raising one above installs it.
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
PROTOC_GEN_GO := bin/protoc-gen-go-$(PROTOC_GEN_GO_VERSION)/protoc-gen-go
NFPM          := bin/nfpm-$(NFPM_VERSION)/nfpm
ACTIONLINT    := bin/actionlint-$(ACTIONLINT_VERSION)/actionlint

# Binaries are static, and are tested as they are built.
export CGO_ENABLED ?= 0

SUDO     := $(if $(filter 0,$(shell id -u)),,sudo)
FUZZTIME ?= 10s
SEEDS    ?= 5000
ADMINSEEDS ?= 20000
SOAKTIME ?= 5m
PREFIX   ?= /usr/local
ARCHES   ?= amd64 arm64 armv7
VERSION  ?= $(shell packaging/version)

# Man pages and packages are dated by the last commit, so that every build of it is the same.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)
export SOURCE_DATE_EPOCH

# An invite is pasted text, so neither make nor the shell may expand it.
override INVITE := $(value INVITE)
export INVITE

.PHONY: build cross up test lint demo bench soak generate freeze fuzz clean
.PHONY: reference manual package test-package install uninstall

build:
	go build -trimpath -o bin/tunneld ./cmd/tunneld

# Userspace mode and the library are all that these systems have.
cross:
	GOOS=darwin GOARCH=arm64 go build -o bin/darwin-arm64/tunneld ./cmd/tunneld
	GOOS=windows GOARCH=amd64 go build -o bin/windows-amd64/tunneld.exe ./cmd/tunneld
	GOOS=darwin GOARCH=arm64 go build ./member
	GOOS=windows GOARCH=amd64 go build ./member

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
	@scripts/need ssh lab names browser
	@scripts/unpack
	go test -count=1 -parallel=4 -timeout=15m $(ARGS) ./...

lint: $(GOLANGCI_LINT)
	go vet ./...
	go vet -tags manual ./cmd/tunneld
	$(GOLANGCI_LINT) run
	cd examples && go vet ./... && ../$(GOLANGCI_LINT) run

demo:
	@scripts/need lab demo
	@go run ./internal/testing/demo $(ARGS)

bench:
	@scripts/need lab bench
	@go run ./internal/testing/bench $(ARGS)
ifeq ($(ARGS),)
	@go test ./internal/node -run '^$$' -bench RosterChange -benchtime 1x -count 5
endif

soak:
	@scripts/need lab
	go test -count=1 -timeout=0 -v ./internal/testing/sim -seeds $(SEEDS) -admin-seeds $(ADMINSEEDS) $(ARGS)
	go test -count=1 -timeout=0 -v ./internal/session/store -run FlippedByte -flip-stride 1
	go test -count=1 -timeout=0 -v ./internal/session/roster -run Churn -churn 200000
	go test -count=1 -timeout=0 -v ./e2e -run 'KillAtAnyMoment|UpAndDownLeakNothing' -kills 200 -up-downs 1000
	go run ./internal/testing/soak -time $(SOAKTIME)

generate: $(PROTOC_GEN_GO)
	@scripts/need generate
	protoc --plugin=$(PROTOC_GEN_GO) --go_out=. --go_opt=module=tunneld internal/wire/pb/*.proto
	$(MAKE) reference

# Adds to what is promised; it cannot take anything away.
freeze:
	go test -count=1 ./internal/testing/compat ./internal/daemon ./cmd/tunneld -run Frozen -freeze

fuzz:
	@scripts/fuzz $(FUZZTIME)

reference:
	go run -tags manual ./cmd/tunneld reference docs/commands.md

manual:
	rm -rf bin/manual
	go run -tags manual ./cmd/tunneld pages bin/manual

package: manual $(NFPM)
	packaging/build $(NFPM) bin/manual dist '$(VERSION)' $(ARCHES)

test-package: manual $(NFPM) $(ACTIONLINT)
	@scripts/need package
	packaging/test $(NFPM) $(ACTIONLINT) bin/manual $(ARGS)

# Only the copying takes root, whose PATH seldom has Go.
install: build manual
	packaging/notices >bin/notices
	$(if $(DESTDIR),,$(SUDO)) packaging/install bin/tunneld bin/manual bin/notices '$(PREFIX)' '$(DESTDIR)'

uninstall:
	$(if $(DESTDIR),,$(SUDO)) packaging/uninstall '$(PREFIX)' '$(DESTDIR)'

clean:
	rm -rf bin dist

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(PROTOC_GEN_GO):
	GOBIN="$(CURDIR)/$(@D)" go install google.golang.org/protobuf/cmd/protoc-gen-go@$(PROTOC_GEN_GO_VERSION)

$(NFPM):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

$(ACTIONLINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/rhysd/actionlint/cmd/actionlint@$(ACTIONLINT_VERSION)
