# Every target makes its own environment. `make PYTHON=/path/to/python ...` names the interpreter.
CANDIDATES := python3.12 python3.13 python3 python python3.14 $(wildcard $(HOME)/.pyenv/versions/3.1[2-9]*/bin/python)
PYTHON ?= $(shell for python in $(CANDIDATES); do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile
BENCHMARKS := $(filter-out __init__ common peers,$(basename $(notdir $(wildcard benchmarks/*.py))))

.PHONY: demo test test-slow calibrate lint docs notebooks bench install-checks
.PRECIOUS: %/bin/uv

demo: .venv/.runs
	$(BIN)/rarecast demo

test: .venv/.dev
	$(PYTEST)

# `make test-slow SHARE=8` runs one in eight of them, chosen by the commit's hash.
SHARE ?= 1
test-slow: .venv/.dev
	$(PYTEST) -m slow --share $(SHARE)

calibrate: .venv/.dev
	RARECAST_CALIBRATE=full $(PYTEST) --dist load -m 'slow or not slow' tests/calibration

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p rarecast
	$(BIN)/lint-imports

docs: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

notebooks: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter execute --inplace notebooks/*.ipynb

# One at a time, since they time the machine. `make bench BENCHMARKS=kernel` runs one.
bench: .venv-bench/.peers
	for name in $(BENCHMARKS); do .venv-bench/bin/python -m benchmarks.$$name || exit; done

install-checks: .venv/.dev
	.ci/install wheel 3.12
	.ci/install git 3.13
	.ci/install lowest 3.12

%/bin/uv:
	@test -n "$(PYTHON)" || { echo "rarecast needs Python 3.12 or newer, and none was found." >&2; exit 1; }
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check uv

# The peers bring JAX and bounds on PyMC, so they get an environment of their own.
.venv/.dev: EXTRAS := [dev]
.venv-bench/.peers: EXTRAS := [bench]
.venv/.runs .venv/.dev: .venv/bin/uv
.venv-bench/.peers: .venv-bench/bin/uv
.venv/.runs .venv/.dev .venv-bench/.peers: pyproject.toml
	$(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python -e '.$(EXTRAS)'
	touch $@
