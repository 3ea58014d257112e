PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
OLDEST := .venv-oldest
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo check test lint compile test-oldest test-windows bench clean seaweedfs

demo: .venv/.demo
	$(BIN)/python examples/cartpole/train.py

# What is most often changed, without the tests that kill processes or wait for timeouts.
QUICK_TESTS := tests/inputs tests/config tests/store tests/reading tests/summary tests/adapters \
	tests/delivery/test_backends.py tests/delivery/test_batch_logger.py \
	tests/run/test_choosing.py tests/run/test_resume.py tests/cli tests/editing

check: lint mypy-linux compile
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not extra" $(QUICK_TESTS)

test: lint compile .venv-visdom/.ready seaweedfs
	$(MAKE) --no-print-directory --jobs 3 mypy-linux mypy-win32 mypy-darwin
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

# Or each process of the tests may compile the package.
compile: .venv/.test
	$(BIN)/python -m compileall -q rllog hydra_plugins

mypy-%: .venv/.test
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

test-oldest: $(OLDEST)/.ready
	$(OLDEST)/bin/pytest -m "not extra"

test-windows: .windows/.ready
	sh tests/windows.sh -m pytest -rs --timeout 900 -m "not extra"

bench: .venv/.bench .venv-visdom/.ready seaweedfs
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-oldest .venv-visdom .windows .seaweedfs

# torch goes first, so that no other package chooses its version.
.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable ".[video,hydra]" "gymnasium[classic-control]>=1.1"
	touch $@

.venv/.test: .venv/.demo tests/requirements.txt
	$(PIP) --editable ".[analysis,cloud,system,ray,wandb,mlflow,comet,trackio]" --requirement tests/requirements.txt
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

seaweedfs:
	sh tests/install_seaweedfs.sh .seaweedfs
