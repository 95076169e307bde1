BIN := .venv/bin
READY := .venv/ready
PREFIX ?= $(HOME)/.local
VERSIONS ?= 1.30 1.31 1.32 1.33 1.34

.DEFAULT_GOAL := help
.PHONY: $(shell awk -F : '/^[a-z-]+:/ {print $$1}' $(MAKEFILE_LIST))

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-20s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

# A .venv of another Python is not ready, whatever its age.
VENV_VERSION := $(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
ifneq ($(VENV_VERSION),$(shell cat .python-version))
.PHONY: $(READY)
endif

$(READY): pyproject.toml requirements/dev.txt
	@tools/venv.sh .venv
	@test -x $(BIN)/uv || $(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements/dev.txt -e .
	@touch $@

install: INSTALLED = $(abspath $(PREFIX))/share/priority-operator/venv
install: ## Install priority-operator and kubectl priority into ~/.local/bin, or PREFIX/bin
	@tools/venv.sh "$(INSTALLED)"
	"$(INSTALLED)/bin/pip" install --quiet --constraint requirements/image.txt '.[sandbox]'
	@mkdir -p "$(PREFIX)/bin"
	ln -sf "$(INSTALLED)"/bin/priority-operator "$(INSTALLED)"/bin/kubectl*-priority "$(PREFIX)/bin"
	@command -v kubectl-priority >/dev/null || echo 'Now add it to your PATH: export PATH="$(PREFIX)/bin:$$PATH"'

demo: $(READY) ## Compare stock preemption with the operator, on a real control plane
	$(BIN)/priority-operator demo $(ARGS)

sandbox: $(READY) ## Keep a local cluster up for kubectl
	$(BIN)/priority-operator sandbox $(ARGS)

test: $(READY) ## Run the unit and integration tests
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

test-differential: $(READY) ## Compare the planner with kube-scheduler on 5,000 random clusters, and 1,000 with devices
	DIFFERENTIAL_CASES=5000 DEVICE_CASES=1000 $(BIN)/pytest -rP tests/integration/test_differential.py

test-plugin: $(READY) ## Compare simulate with a real cluster in 300 scenarios, and lint with a dry run on 2,400 objects
	SIMULATE_SEEDS=0-300 LINT_CASES=400 $(BIN)/pytest -rP --show-capture=stdout tests/integration/test_simulate_differential.py tests/integration/test_lint_differential.py

test-twin: $(READY) ## Play 1,000 random scenarios with stock and with managed classes, and compare
	TWIN_SCENARIOS=1000 $(BIN)/pytest --numprocesses 3 -rP --show-capture=stderr \
	  tests/integration/test_twin.py tests/integration/twin_faults.py

test-observe: $(READY) ## Play 200 random scenarios under Observe and after adoption, and compare
	OBSERVE_SEED=$${OBSERVE_SEED:-1000} OBSERVE_SCENARIOS=200 $(BIN)/pytest -rP --show-capture=stderr tests/integration/test_observe.py

test-chaos: $(READY) ## Run 30 minutes of chaos, and a five-minute outage
	CHAOS_SECONDS=1800 OUTAGE_SECONDS=300 $(BIN)/pytest --numprocesses 2 -rP --show-capture=no --timeout 900 tests/integration -k 'chaos or outage'

test-versions: $(READY) ## Run the integration tests on Kubernetes 1.30 to 1.34
	for version in $(VERSIONS); do PRIORITY_SANDBOX_VERSION=$$version $(MAKE) test ARGS=tests/integration || exit 1; done

test-kueue: $(READY) ## Run Kueue's cases beside a real one: KUEUE=folder with the program `kueue` and its manifests.yaml
	PRIORITY_TEST_KUEUE=$(KUEUE) $(BIN)/pytest tests/kueue

test-pod-groups: $(READY) ## Test Kubernetes' own PodGroups: PRIORITY_SANDBOX_PROGRAMS=folder with the programs of 1.36
	$(BIN)/pytest tests/pod_groups

test-package: $(READY) ## Install a wheel and a git URL outside the checkout, and run their commands
	$(BIN)/pytest tests/packaging/test_package.py

test-nodes: $(READY) ## Build the image, and test it on three real kubelets (needs root, on Debian or Ubuntu)
	setpriv --pdeathsig KILL tools/nodes.sh $(ARGS)

test-image: ## Run only the image's own tests from test-nodes
	$(MAKE) test-nodes ARGS="-k test_image"

test-kind: $(READY) ## Build the image, and run the portable scenarios on kind (needs Docker)
	tools/kind.sh

test-existing: $(READY) ## Run the portable scenarios on a disposable cluster: KUBECONFIG=file
	@test "$(origin KUBECONFIG)" = "command line" || { echo "This deletes classes and policies. Name the cluster: make test-existing KUBECONFIG=file"; exit 2; }
	PRIORITY_TEST_KUBECONFIG=$(KUBECONFIG) $(BIN)/pytest -m portable tests/integration

bench: $(READY) ## Measure against kube-scheduler: ARGS="--traces DIR [ROW...]"
	$(BIN)/python -m benchmarks.run $(ARGS)

generate: $(READY) ## Write the CRDs, the plain manifests and the reference pages again
	$(BIN)/python -m tools.generate

check: $(READY) ## Run ruff, mypy and the import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(READY) ## Pin the dependencies again, for development and for the image
	$(BIN)/uv pip compile --quiet --upgrade --universal --custom-compile-command 'make lock' pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(BIN)/uv pip compile --quiet --upgrade --universal --custom-compile-command 'make lock' pyproject.toml -c requirements/dev.txt --no-annotate -o requirements/image.txt
