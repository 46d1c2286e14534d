PYTHON ?= python3
BIN := .venv/bin
# uv selects the interpreter that .python-version names, and downloads it if the machine has none.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable
# uv installs no bytecode. Where the environment forbids writing it, every test process would recompile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint lock gpu

demo: .venv/core
	$(BIN)/asr-atlas eval --model openai/whisper-tiny --model openai/whisper-base --dataset demo --out results/demo

# Reordering would start the files with few but slow tests last, while the other workers are idle.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test: .venv/checks
	$(PYTEST)

test-fast: .venv/checks
	$(PYTEST) -m "not slow"

lint: .venv/checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --no-annotate --custom-compile-command "make lock" \
		--python-version $$(cat .python-version) --extra test --extra lint pyproject.toml --output-file constraints.txt

# Runs outside the checkout, where pyenv does not resolve `python3` through .python-version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

.venv/interpreter: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	touch $@

.venv/core: .venv/interpreter pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/checks: .venv/interpreter pyproject.toml constraints.txt
	$(INSTALL) ".[test,lint]"
	touch $@ .venv/core

# Installs and downloads nothing: it needs a Python that has torch, transformers, pytest and hypothesis.
gpu:
	$(PYTHON) -m pytest tests/inference/test_routes.py
	PYTHONPATH=src $(PYTHON) eval/speed/gpu.py
