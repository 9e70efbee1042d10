# `make demo` and `make test` create .venv on first use. VENV=... names another environment.
VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
GPU_TESTS := $(addprefix tests/test_,gpu.py contract.py training.py estimators.py benchmarks.py)

.PHONY: demo test lint reproduce bench test-gpu bench-gpu

demo: $(VENV)/.mlpkit
	$(BIN)/mlpkit train experiment=digits

test: $(VENV)/.mlpkit-test
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.mlpkit-test $(VENV)/.mlpkit-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reproduce: $(VENV)/.mlpkit
	$(BIN)/mlpkit reproduce all --out runs/lectures
	$(BIN)/python -m benchmarks.claims runs/lectures/claims.csv

bench: $(VENV)/.mlpkit-bench
	$(BIN)/python -m benchmarks

# These two install nothing. They run the checkout with the machine's own Python and its PyTorch.
test-gpu:
	@$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no CUDA device.')"
	OMP_NUM_THREADS=2 $(PYTHON) -m pytest -m gpu $(GPU_TESTS) $(shell $(PYTHON) -c "import xdist; print('-n auto --maxprocesses 12')" 2>/dev/null)

bench-gpu:
	$(PYTHON) -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.mlpkit: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	@touch $@

$(VENV)/.mlpkit-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[$*]"
	@touch $@
