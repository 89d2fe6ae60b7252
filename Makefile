PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: set-up run reference test test-slow lint lint-js test-platform test-webgpu test-windows test-arm test-gpu test-numa benchmark extras clean

set-up run reference test test-slow lint test-platform:
	$(PYTHON) tasks.py $@

lint-js:
	npm install --ignore-scripts --no-package-lock --no-audit --no-fund --silent
	npx --no-install biome check .
	npx --no-install tsc

test-webgpu: set-up
	tests/platforms/software_gpu.sh $(BIN)/pytest tests/providers/test_webgpu.py --numprocesses 2

test-windows: set-up
	tests/platforms/windows.sh

test-arm: set-up
	tests/platforms/arm.sh

test-gpu: set-up
	$(BIN)/pytest -m gpu

test-numa: set-up
	tests/qemu/boot.sh

benchmark: extras
	status=0; for name in tuning objectives intervals budgets false_claims other_load provider_choice load regressions quantization damage detector real_data \
		repairs inspection reports applications servers browsers devices generation model_survey faults fleet overhead simulated_search peer_contest; do \
		$(BIN)/python -m benchmarks.$$name || status=1; done; \
		tests/platforms/software_gpu.sh $(BIN)/python -m benchmarks.webgpu || status=1; exit $$status

# PyTorch is large, so the tests that export a model skip until this is made.
extras: set-up
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[torch]"

clean:
	rm -rf .venv node_modules build *.egg-info
