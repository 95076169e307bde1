PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.DEFAULT_GOAL := help
.PHONY: $(shell awk -F : '/^[a-z-]+:/ {print $$1}' $(MAKEFILE_LIST))

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-20s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(READY): pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements/dev.txt -e .
	touch $@

demo: $(READY) ## Compare stock preemption with the operator, on a real control plane
	$(BIN)/priority-operator demo $(ARGS)

sandbox: $(READY) ## Keep a local cluster up for kubectl
	$(BIN)/priority-operator sandbox $(ARGS)

test: $(READY) ## Run the unit and integration tests
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

generate: $(READY) ## Write the CRDs, the plain manifests and the reference pages again
	$(BIN)/python -m tools.generate

check: $(READY) ## Run ruff, mypy and the import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(READY) ## Pin the dependencies again, for development and for the image
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --custom-compile-command 'make lock' pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --custom-compile-command 'make lock' pyproject.toml -c requirements/dev.txt --no-annotate -o requirements/image.txt
