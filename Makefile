GOLANGCI_LINT_VERSION := v2.12.2
TOOLS := $(CURDIR)/.cache/golangci-lint-$(GOLANGCI_LINT_VERSION)
GOLANGCI_LINT ?= $(TOOLS)/golangci-lint
DRIVERS := .cache/drivers
CLIENTS := cmd/tests/drivers/testdata
PARITY ?= ../shared/parity
SETUP := sh deploy/setup.sh
VERSION ?= $(shell sh deploy/version.sh)
PG_VERSIONS ?= 12 13 14 15 16 17 18
TEST_NEEDS := postgresql haproxy
TOOL_NEEDS := postgresql pgbouncer pgpool2 chromium promtool prometheus-pgbouncer-exporter dpkg-deb slapd

.PHONY: help build static install uninstall package demo test test-versions test-static test-tools test-setup test-drivers lint lint-tool bench soak parity clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo "ARGS passes flags to demo, the test targets, bench, soak and parity: make parity ARGS='-run ^copy/ -v'"
	@echo "PREFIX (/usr/local), SYSCONFDIR and DESTDIR say where to install. VERSION overrides git's."
	@echo "PARITY_CONFIG names HCL files that override parity's configuration."
	@echo "PG_BINDIR chooses the directory of PostgreSQL's programs. PG_VERSIONS chooses those of test-versions."

build: ## Build ./pgtandem (the first build compiles the SQL parser, which takes minutes)
	@$(SETUP) go cc
	go build -ldflags '-X main.version=$(VERSION)' -o pgtandem ./cmd/pgtandem

# The tags choose Go's own look-ups of hosts and users, since glibc's load shared libraries.
static: ## Build dist/pgtandem-static, which needs no shared library (Linux)
	@$(SETUP) go cc
	CGO_ENABLED=1 go build -tags netgo,osusergo -ldflags '-X main.version=$(VERSION) -linkmode external -extldflags -static' \
		-o dist/pgtandem-static ./cmd/pgtandem

# Under sudo there may be no Go, and a build would leave root's files in the checkout.
install: ## Install the binary, the unit, an example configuration and the manual
	@if command -v go >/dev/null && { [ -z "$$SUDO_USER" ] || [ "$$(id -u)" != 0 ]; }; then \
		$(MAKE) --no-print-directory build; \
	elif [ ! -x pgtandem ] || [ -n "$$(find go.mod */ -newer pgtandem \( -name go.mod -o -name '*.go' \) ! -name '*_test.go')" ]; then \
		echo './pgtandem is missing or out of date. Run "make build" first, as a user who has Go.' >&2; exit 1; \
	fi
	sh deploy/install.sh

uninstall: ## Remove what install added, except the configuration and the user
	sh deploy/install.sh uninstall

package: build ## Build a tarball and a .deb into dist/
	@$(SETUP) dpkg-deb
	sh deploy/package.sh pgtandem '$(VERSION)' dist

demo: ## Run pgtandem on a throwaway primary with two replicas
	@$(SETUP) go cc postgresql
	@$(MAKE) --no-print-directory build
	exec ./pgtandem demo $(value ARGS)

test: ## Run every test with the race detector, against real servers
	@$(SETUP) go cc $(TEST_NEEDS)
	go test -race ./... $(value ARGS)

test-versions: ## Run the tests that use servers on each of PG_VERSIONS, from conda-forge
	@$(SETUP) go cc haproxy
	@sh deploy/test-versions.sh '$(PG_VERSIONS)' $(value ARGS)

test-static: static ## Run the static binary as a container would (needs root)
	@$(SETUP) postgresql
	STATIC_BINARY="$(CURDIR)/dist/pgtandem-static" go test -count=1 -tags programs -run '^TestToolStatic' ./cmd/pgtandem $(value ARGS)

# Naming the packages saves linking the tests of all the others.
test-tools: ## Test with Chromium, promtool, an exporter, PgBouncer, Pgpool-II, dpkg-deb and slapd
	@$(SETUP) go cc $(TOOL_NEEDS)
	go test -race -count=1 -tags programs -run '^TestTool' \
		$$(grep -rl --include='*_test.go' '^func TestTool' */ | sed 's|^|./|; s|/[^/]*$$||' | sort -u) $(value ARGS)

test-setup: ## Only install the programs that test and test-tools need
	@$(SETUP) cc $(sort $(TEST_NEEDS) $(TOOL_NEEDS))

test-drivers: $(DRIVERS)/python/installed $(DRIVERS)/node/installed $(DRIVERS)/java/installed ## Run real work through Python, Java, Node and Go drivers and frameworks
	@$(SETUP) go cc postgresql node java
	DRIVERS="$(CURDIR)/$(DRIVERS)" go test -race -count=1 -tags drivers ./cmd/tests/drivers $(value ARGS)

$(DRIVERS)/python/installed: $(CLIENTS)/requirements.txt
	@$(SETUP) python
	python3 -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(DRIVERS)/node/installed: $(CLIENTS)/package.json
	@$(SETUP) node
	mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@

$(DRIVERS)/java/installed: $(CLIENTS)/pom.xml
	@$(SETUP) java maven
	rm -rf $(@D) && mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=.
	@touch $@

# With -race the linters share the tests' build of the SQL parser.
lint: lint-tool ## Run gofmt, go vet and golangci-lint
	@files=$$("$$(go env GOROOT)/bin/gofmt" -l */) && [ -z "$$files" ] || { echo "gofmt would change: $$files"; exit 1; }
	go vet -race -tags drivers,programs ./...
	GOFLAGS="$$(go env GOFLAGS) -race" "$(GOLANGCI_LINT)" run --build-tags drivers,programs --allow-parallel-runners

# Downloading conda-forge's build saves minutes of compiling.
lint-tool:
	@$(SETUP) go cc
	@command -v "$(GOLANGCI_LINT)" >/dev/null || ! command -v micromamba >/dev/null || { \
		echo "Installing golangci-lint $(GOLANGCI_LINT_VERSION) from conda-forge into $(TOOLS)"; \
		micromamba create --quiet --yes --prefix "$(TOOLS)/conda" --override-channels --channel conda-forge \
			golangci-lint==$(GOLANGCI_LINT_VERSION:v%=%) && cp "$(TOOLS)/conda/bin/golangci-lint" "$(TOOLS)"; \
		rm -rf "$(TOOLS)/conda"; }
	@command -v "$(GOLANGCI_LINT)" >/dev/null || { \
		echo "Building golangci-lint $(GOLANGCI_LINT_VERSION) into $(TOOLS)"; \
		CGO_ENABLED=0 GOBIN="$(TOOLS)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION); }

bench: ## Compare pgtandem with PgBouncer, Pgpool-II and a direct connection (ARGS=-h)
	@$(SETUP) go cc postgresql pgbouncer pgpool2
	@$(MAKE) --no-print-directory build
	go build -o .cache/bench ./bench
	exec .cache/bench $(value ARGS)

soak: ## Inject random faults under 1,000 checked clients for 20 minutes (ARGS=-h)
	@$(SETUP) go cc postgresql
	@$(MAKE) --no-print-directory build
	go build -o .cache/soak ./bench/soak
	exec .cache/soak $(value ARGS)

parity: ## Run a separate suite that compares with a direct connection, from the directory PARITY
	@$(SETUP) go cc postgresql
	@$(MAKE) --no-print-directory build
	go build -o .cache/parity ./bench/parity
	exec .cache/parity -suite "$(PARITY)" -log .cache/parity.log $(PARITY_CONFIG:%=-config %) -- $(value ARGS)

clean: ## Remove the binary, the packages and the cached tools
	rm -rf pgtandem dist .cache
