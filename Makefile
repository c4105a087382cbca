# Every target does its own set-up. PYTHON=/path/to/python3.11 chooses the interpreter.
VENV ?= .venv
BIN := $(VENV)/bin
export PYTHON

# With an NVIDIA driver, also install the libraries that ORT's CUDA provider loads.
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo ,cuda)
APP := $(VENV)/.installed-app$(CUDA)
DEV := $(VENV)/.installed-dev$(CUDA)

.PHONY: run notebook test lint test-torch-range

run: $(APP)
	$(BIN)/ort-workbench ui $(ARGS)

notebook: $(APP)
	$(BIN)/jupyter lab --notebook-dir=notebooks $(ARGS)

test: $(DEV)
	scripts/find-browser $(VENV)
	$(BIN)/pytest -n 2 --dist loadfile -ra $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The bridge on the oldest and the newest supported PyTorch. Each needs several GB of disk.
TORCH_RANGE ?= 2.9 2.16
test-torch-range:
	set -e; for version in $(TORCH_RANGE); do \
		scripts/make-venv .venv-torch$$version; \
		.venv-torch$$version/bin/pip install -q -e . "torch==$$version.*" pytest pytest-timeout hypothesis; \
		.venv-torch$$version/bin/pytest tests/bridge $(ARGS); \
	done

$(APP): pyproject.toml constraints.txt
	scripts/make-venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e ".[notebook$(CUDA)]"
	touch $@

$(DEV): pyproject.toml constraints.txt
	scripts/make-venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e ".[dev$(CUDA)]"
	touch $@ $(APP)
