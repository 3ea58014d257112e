PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
OLDEST := .venv-oldest
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo check test lint site browser seaweedfs compile test-oldest test-windows bench clean

demo: .venv/.demo
	$(BIN)/python examples/cartpole/train.py

# What is most often changed, without the tests that kill processes or wait for timeouts.
QUICK_TESTS := tests/inputs tests/config tests/store tests/reading tests/summary tests/adapters \
	tests/delivery/test_backends.py tests/delivery/test_batch_logger.py \
	tests/run/test_choosing.py tests/run/test_resume.py tests/cli tests/editing

check: lint mypy-linux compile
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not extra" $(QUICK_TESTS)

# By default the files with the fewest tests would start last, and the longest is one of them.
test: lint site compile browser seaweedfs .venv-visdom/.ready
	$(MAKE) --no-print-directory --jobs 3 mypy-linux mypy-win32 mypy-darwin
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.test node_modules/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	npm run --silent lint

site: .venv-site/.ready
	PATH="$(CURDIR)/.venv-site/bin:$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build

# The viewer's tests drive the Chromium on PATH.
browser:
	command -v chromium || command -v chromium-browser || \
		{ $(AS_ROOT) apt-get update && $(AS_ROOT) apt-get install --yes chromium; }

seaweedfs:
	sh tests/install_seaweedfs.sh .seaweedfs

# Or each process of the tests may compile the package.
compile: .venv/.test
	$(BIN)/python -m compileall -q rllog hydra_plugins

mypy-%: .venv/.test
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

test-oldest: $(OLDEST)/.ready
	$(OLDEST)/bin/pytest -m "not extra"

test-windows: .windows/.ready
	sh tests/windows.sh -m pytest -rs --timeout 900 -m "not extra"

bench: browser seaweedfs .venv/.bench .venv-visdom/.ready
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-oldest .venv-site .venv-visdom .windows .seaweedfs node_modules

# torch goes first, so that no other package chooses its version.
.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable ".[video,hydra,view]" "gymnasium[classic-control]>=1.1"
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

.venv-site/.ready: docs/requirements.txt
	$(PYTHON) -m venv .venv-site
	.venv-site/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

node_modules/.ready: package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@

.windows/.ready: pyproject.toml tests/windows.sh
	PYTHON=$(PYTHON) sh tests/windows.sh install
	touch $@

.venv-visdom/.ready: tests/install_visdom.sh
	sh tests/install_visdom.sh .venv-visdom $(PYTHON)
	touch $@
