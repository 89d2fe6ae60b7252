PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := .venv/ready

.PHONY: run test test-slow lint test-gpu test-numa benchmark extras clean

run: $(READY)
	$(BIN)/bench run scenarios/bert.yaml

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not race and not slow"
	$(BIN)/pytest -m "race and not slow"

test-slow: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "slow and not race"
	$(BIN)/pytest -m "slow and race"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-gpu: $(READY)
	$(BIN)/pytest -m gpu

test-numa: $(READY)
	tests/qemu/boot.sh

benchmark: extras
	status=0; for name in tuning budgets false_claims other_load provider_choice load regressions quantization real_data \
		repairs inspection reports applications generation model_survey faults fleet overhead simulated_search peer_contest; do \
		$(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

# PyTorch is large, so the tests that export a model skip until this is made.
extras: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[torch]"

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --python .venv --compile-bytecode --constraint constraints.txt --editable ".[dev]"
	touch $@

clean:
	rm -rf .venv build *.egg-info
