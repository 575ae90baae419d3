PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
PACKAGES := activations probes interp experiments
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow lint pytest api install lock

demo: $(READY)
	$(BIN)/secondthoughts run --items demo --max-thinking 640 --max-answer 8 --cut-every 24 --out runs/demo

test: $(READY)
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: $(READY) .mypy_links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(PACKAGES:%=--package secondthoughts.%)
	$(BIN)/lint-imports

pytest: $(READY)
	$(PYTEST) -m 'not slow'

test-slow: $(READY)
	$(PYTEST) -m slow

api: $(READY)
	$(BIN)/python docs/make_api.py

install: $(READY)

# On Linux, PyPI's torch is a CUDA build of several GB. Without a GPU, PyTorch's own index offers a small one.
CPU_INDEX := $(if $(shell command -v nvidia-smi),,--extra-index-url https://download.pytorch.org/whl/cpu --retries 1)

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps $(CPU_INDEX) --constraint requirements.lock torch
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[api,dev,ray]'
	touch $@

# Pins what .venv holds now. Run it in a fresh one, installed without the old pins.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock

# mypy does not see the editable install, which gives these folders their names under `secondthoughts`.
.mypy_links:
	mkdir -p $@/secondthoughts
	$(foreach package,$(PACKAGES),ln -s ../../$(package) $@/secondthoughts/$(package);)
