PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST ?= .venv-oldest
RAPIDS ?= .venv-rapids
SERVING ?= .venv-serving
TRITON ?= .venv-triton
CARRIED ?= .dask-to-carry
RESULTS ?= cuda-results.txt
RAPIDS_TESTS := tests/rapids tests/gpu tests/backend tests/ops tests/workflow tests/dataset \
	tests/engine/test_sharding.py tests/test_jobs.py tests/test_main_job.py

.PHONY: demo test test-integrations test-hosts test-oldest test-rapids test-cuda dask-to-carry lint docs bench clean

demo: $(VENV)/.core
	$(BIN)/nvtab demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

# MLServer and Triton each hold back packages, so each has an environment of its own.
test-integrations: $(SERVING)/.installed $(TRITON)/.installed
	TRITON_ENV=$(abspath $(TRITON)) $(SERVING)/bin/python -m pytest -q -rs tests/integrations

# Network namespaces stand in for hosts. It needs root and iproute2, and is skipped without.
test-hosts: $(VENV)/.dev
	$(BIN)/python -m pytest -q -rs -m hosts tests/hosts

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -q -n 2 --dist loadfile

# About 12 GB of disk. It needs no GPU, and runs the tests marked `gpu` if there is one.
test-rapids: $(RAPIDS)/.installed
	$(RAPIDS)/bin/python -m pytest -q -n 2 --dist loadfile $(RAPIDS_TESTS)

# It uses $(PYTHON) as it is, installs nothing and needs no network.
test-cuda:
	PYTHONPATH="$(CURDIR):$(abspath $(CARRIED)):$$PYTHONPATH" \
		$(PYTHON) -m tests.gpu.on_a_device $(RESULTS)

# For a GPU machine that has no Dask: run this where there is a network, and take the folder along.
dask-to-carry:
	$(PYTHON) -m pip install --quiet --no-compile --upgrade --target $(CARRIED) dask

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.run

clean:
	rm -rf $(VENV) $(OLDEST) $(RAPIDS) $(SERVING) $(TRITON) build dist site *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(PYTHON) tests/oldest.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/python -m pip install --quiet --prefer-binary --no-compile \
		--constraint $(OLDEST)/constraints.txt --editable ".[dev]"
	touch $@

$(SERVING)/.installed: tests/integrations/torchrec-requirements.txt pyproject.toml
	$(PYTHON) -m venv $(SERVING)
	$(SERVING)/bin/python -m pip install --quiet --editable ".[test-integrations]"
	$(SERVING)/bin/python -m pip install --quiet --no-deps --requirement $<
	touch $@

$(TRITON)/.installed: tests/integrations/triton-requirements.txt
	$(PYTHON) -m venv $(TRITON)
	$(TRITON)/bin/python -m pip install --quiet --requirement $<
	touch $@

# Wheels only: older RAPIDS releases are stubs that download from elsewhere.
$(RAPIDS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(RAPIDS)
	$(RAPIDS)/bin/python -m pip install --quiet --only-binary :all: --editable ".[gpu,test,onnx]"
	touch $@
