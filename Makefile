PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test bench clean

demo: .venv/.demo
	$(BIN)/python examples/cartpole/train.py

test: .venv/.test .venv-visdom/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

bench: .venv/.bench .venv-visdom/.ready
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv .venv-visdom

# torch goes first, so that no other package chooses its version.
.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable ".[video,hydra]" "gymnasium[classic-control]>=1.1"
	touch $@

.venv/.test: .venv/.demo tests/requirements.txt
	$(PIP) --editable ".[analysis,ray]" --requirement tests/requirements.txt
	touch $@

.venv/.bench: .venv/.test benchmarks/requirements.txt
	$(PIP) --requirement benchmarks/requirements.txt
	touch $@

.venv-visdom/.ready: tests/install_visdom.sh
	sh tests/install_visdom.sh .venv-visdom $(PYTHON)
	touch $@
