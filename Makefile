# Every target does its own set-up. PYTHON=/path/to/python3.11 chooses the interpreter.
VENV ?= .venv
BIN := $(VENV)/bin
export PYTHON

# With an NVIDIA driver, also install the libraries that ORT's CUDA provider loads. PyPI's torch is built for CUDA 13
# from 2.11 on, so a machine that cannot run that gets 2.10. TORCH=VERSION overrules this.
CUDA := $(shell scripts/cuda-version)
TORCH ?= $(if $(filter 12,$(CUDA)),2.10.0)
EXTRA := $(shell [ -z "$(CUDA)" ] || echo ,cuda)
APP := $(VENV)/.installed-app$(EXTRA)$(TORCH)
DEV := $(VENV)/.installed-dev$(EXTRA)$(TORCH)

.PHONY: run notebook test test-fast test-gpu lint test-torch-range

run: $(APP)
	$(BIN)/ort-workbench ui $(ARGS)

notebook: $(APP)
	$(BIN)/jupyter lab --notebook-dir=notebooks $(ARGS)

# The tests start Python hundreds of times, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
test-fast: TESTS := @tests/fast.txt
test test-fast: $(DEV)
	scripts/find-browser $(VENV)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -ra $(TESTS) $(ARGS)

# It installs nothing, since a machine with a GPU may have no network. Without $(VENV), it uses PYTHON or python3.
test-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON),python3) scripts/test-gpu $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The ort backend on the oldest and the newest supported PyTorch. Each needs several GB of disk.
TORCH_RANGE ?= 2.9 2.16
test-torch-range:
	set -e; for version in $(TORCH_RANGE); do \
		scripts/install .venv-torch$$version "$$version.*" -q -e . pytest pytest-timeout hypothesis; \
		.venv-torch$$version/bin/pytest tests/ort $(ARGS); \
	done

$(APP): pyproject.toml constraints.txt
	scripts/install $(VENV) "$(TORCH)" -e ".[notebook,lora,audio$(EXTRA)]"
	rm -f $(VENV)/.installed-*
	touch $@

# timm and DeepSpeed get folders of their own, for one test each. transformers imports torchvision and DeepSpeed whenever
# it can, which would slow every other test, and break them where torchvision was built for another torch.
APART := $(BIN)/pip install -q --no-deps --upgrade --constraint constraints.txt --target
$(DEV): pyproject.toml constraints.txt
	scripts/install $(VENV) "$(TORCH)" -q -e ".[dev$(EXTRA)]"
	$(APART) $(VENV)/timm timm torchvision
	$(APART) $(VENV)/deepspeed/site-packages deepspeed einops hjson msgpack py-cpuinfo
	rm -f $(VENV)/.installed-*
	touch $@ $(APP)
