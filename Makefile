# make [try data teacher sft eval ablate] [RECIPE=name] [TEACHER=SPEC] [SET="section.key=value ..."] [OUT=folder] [EXTRAS=vllm]
RECIPE ?= quickstart
PYTHON ?= python3
comma := ,

# vLLM needs its own release of PyTorch, so it has its own environment and pins.
PINS := requirements/$(if $(findstring vllm,$(EXTRAS)),vllm,base).txt
VENV ?= .venv$(if $(findstring vllm,$(EXTRAS)),-vllm)
INSTALLED := $(VENV)/.installed-$(subst $(comma),-,$(EXTRAS))
INSTALL := $(VENV)/bin/python -m pip install --quiet --constraint $(PINS) --editable
ARGUMENTS = '$(RECIPE)' $(if $(TEACHER),'teacher.model=$(TEACHER)') $(SET) $(if $(OUT),--out '$(OUT)')

.PHONY: all try data teacher sft eval report ablate bench gpu-check peers install test lint engines pins
.NOTPARALLEL:

all: $(INSTALLED)
	@$(VENV)/bin/genprm run $(ARGUMENTS)

try: $(INSTALLED)
	@$(VENV)/bin/genprm judge bundled:examples --judge bundled:gsm8k

data teacher sft eval report: $(INSTALLED)
	@$(VENV)/bin/genprm $@ $(ARGUMENTS)

ablate: $(INSTALLED)
	@$(VENV)/bin/genprm ablate $(ARGUMENTS) $(if $(PLAN),--plan '$(PLAN)')

# [BENCH="judging teacher"] [ROWS=file] [LONG_ROWS=file] [JUDGE=SPEC] [CASCADE=SPEC].
# The peers are optional: a row says how to install one that is missing.
bench: $(INSTALLED) $(VENV)/.dev
	@$(VENV)/bin/genprm run quickstart >&2
	@$(VENV)/bin/python -m benchmarks $(BENCH) $(if $(ROWS),--rows '$(ROWS)') $(if $(CASCADE),--cascade '$(CASCADE)') \
		$(if $(JUDGE),--judge '$(JUDGE)') $(if $(LONG_ROWS),--long-rows '$(LONG_ROWS)')

# [EXTRAS=vllm,qlora]. It looks for a GPU before it installs anything, and once installed it needs no network.
gpu-check:
	@nvidia-smi -L >&2 2>/dev/null || { echo "There is no NVIDIA GPU here, so there is nothing to check." >&2; exit 2; }
	@$(MAKE) --no-print-directory install EXTRAS=$(or $(EXTRAS),qlora)
	@$(VENV)/bin/python -m benchmarks.gpu_check

peers:
	PYTHON=$(PYTHON) benchmarks/peers.sh
	PYTHON=$(PYTHON) benchmarks/llama_cpp.sh
	PYTHON=$(PYTHON) tests/engines/setup.sh

install: $(INSTALLED)

# The test models are tiny, so a process a core is faster than threads.
test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

engines: all
	PYTHON=$(PYTHON) tests/engines/setup.sh
	.venv-engines/bin/pytest -m engines -s tests/engines

# Needs uv. Run it after changing the dependencies.
pins:
	uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 pyproject.toml --extra dev -o requirements/base.txt
	uv pip compile --quiet --no-header --no-annotate --python-version 3.11 pyproject.toml --extra vllm --extra qlora --extra ray --extra sandbox -o requirements/vllm.txt

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("genprm needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml $(PINS) | $(VENV)/pyvenv.cfg
	@echo "Installing genprm into $(VENV); the first time takes a few minutes." >&2
	@$(INSTALL) '.$(if $(EXTRAS),[$(EXTRAS)])'
	@touch $@

$(VENV)/.dev: pyproject.toml $(PINS) | $(VENV)/pyvenv.cfg
	$(INSTALL) '.[dev]'
	@touch $@
