PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
OLDEST := .venv-oldest
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-oldest test-windows bench clean

demo: .venv/.demo
	$(BIN)/python examples/cartpole/train.py

test: .venv/.test .venv-visdom/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory --jobs 3 mypy-linux mypy-win32 mypy-darwin
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q rllog hydra_plugins  # or each process of the tests may compile it
	$(BIN)/pytest --numprocesses 2 --dist loadfile

mypy-%:
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

test-oldest: $(OLDEST)/.ready
	$(OLDEST)/bin/pytest -m "not extra"

test-windows: .windows/.ready
	sh tests/windows.sh -m pytest -rs --timeout 900 -m "not extra"

bench: .venv/.bench .venv-visdom/.ready
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-oldest .venv-visdom .windows

# torch goes first, so that no other package chooses its version.
.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable ".[video,hydra]" "gymnasium[classic-control]>=1.1"
	touch $@

.venv/.test: .venv/.demo tests/requirements.txt
	$(PIP) --editable ".[analysis,system,ray,wandb,mlflow,comet,trackio]" --requirement tests/requirements.txt
	touch $@

.venv/.bench: .venv/.test benchmarks/requirements.txt
	$(PIP) --requirement benchmarks/requirements.txt
	touch $@

# Each base dependency is pinned to the lower bound that pyproject.toml gives it.
$(OLDEST)/.ready: pyproject.toml
	$(OLDEST_PYTHON) -m venv --clear $(OLDEST)
	sed -n '/^dependencies = /,/^]/s/^ *"\([^>]*\)>=\(.*\)",$$/\1==\2/p' $< > $(OLDEST)/pins.txt
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check \
		--requirement $(OLDEST)/pins.txt --editable . pytest pytest-timeout hypothesis
	touch $@

.windows/.ready: pyproject.toml tests/windows.sh
	PYTHON=$(PYTHON) sh tests/windows.sh install
	touch $@

.venv-visdom/.ready: tests/install_visdom.sh
	sh tests/install_visdom.sh .venv-visdom $(PYTHON)
	touch $@
