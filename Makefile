PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda13
BIN := $(VENV)/bin
# Development pins torch; the package itself allows a range.
INSTALL := $(BIN)/python -m pip install --quiet torch==2.13.0

.PHONY: demo test test-system test-all test-gpu lint benchmark

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"

$(VENV)/demo.stamp: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[embed]"
	touch $@

$(VENV)/%.stamp: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[embed]" --group $*
	touch $@

demo: $(VENV)/demo.stamp
	$(BIN)/python recipes/demo.py

test: $(VENV)/test.stamp
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not system and not gpu"

test-system: $(VENV)/test.stamp
	$(BIN)/python -m pytest -n auto --dist worksteal -m "system or gpu"

test-all: test test-system

# CUDA is cuda12 or cuda13. Each has an environment of its own, since each needs another torch.
$(VENV)/$(CUDA)/stamp: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$(CUDA),embed]" pytest hypothesis
	touch $@

test-gpu: $(VENV)/$(CUDA)/stamp
	$(<D)/bin/python -m pytest -m gpu
	$(<D)/bin/python recipes/benchmarks/gpu.py

lint: $(VENV)/test.stamp $(VENV)/lint.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/benchmark.stamp
	status=0; for name in real_sets scale samplers ingest selection neighbors embedding report \
	  copies long_texts image_copies records splits progress gpu_estimate; do \
	  $(BIN)/python recipes/benchmarks/$$name.py || status=1; \
	done; exit $$status
