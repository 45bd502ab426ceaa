# make run     load, save and check a real model (MODEL=a Hub name or a path)
# make test    the Python tests, the C++ tests and the test of an installed copy
# make test-all  those, the sanitizers, and the slow tests with frameworks, servers and packages
# make lint    formatters, linters, types and the layer check
# make format  rewrite the code as the formatters want it
# make bench   the benchmark (BENCH_ARGS=--help for its options); bench-scaling, for docs/limits.md
#
# Each sets up what it needs. VENV=path uses an environment of your own, and keeps its torch.

SHELL := bash
.SHELLFLAGS := -o pipefail -c

VENV ?= .venv
PYTHON ?= python3
BUILD := build/release
CLANG_FORMAT := clang-format-19
# Twice as fast as 19, as it does not walk the system's headers.
CLANG_TIDY := clang-tidy-22

BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
INSTALL_PACKAGES := scripts/install_system_packages.sh
CXX_FILES = $(shell find $(wildcard include src python tests fuzz examples) -name '*.[ch]pp' -o -name '*.[ch]')
RUN_CXX_TESTS = ctest --test-dir $(1) --output-on-failure --no-tests=error --parallel 2 $(2) | \
  grep -vE 'Start +[0-9]+:| Passed +[0-9.]+ sec'
RUN_PYTHON_TESTS := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
export PATH := $(BIN):$(PATH)
# pip compiles nothing here, so with this set, each process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-python test-optimised test-slow test-all lint format bench bench-scaling
.PHONY: build build-tests build-tools system-packages lint-tools clean
.NOTPARALLEL:

run: build
	$(BIN)/python scripts/demo.py $(if $(MODEL),"$(MODEL)")

test: test-python test-optimised

test-python: build-tests
	$(INSTALL_PACKAGES) bindfs fuse3 libfuse3-dev zsh fish
	$(RUN_PYTHON_TESTS) -m 'not slow' $(PYTEST_ARGS)

test-optimised: build-tests
	cmake --build $(BUILD) --target tensorkeep_tests -- --quiet
	$(call RUN_CXX_TESTS,$(BUILD))

test-slow: build-tests
	$(RUN_PYTHON_TESTS) -m slow $(PYTEST_ARGS)

test-all: test test-slow

bench: $(VENV)/.tensorkeep-dev build build/clouds/.installed
	$(INSTALL_PACKAGES) fuse3 libfuse3-dev
	$(PIP) -r requirements/peers.txt
	$(BIN)/python bench/run.py $(BENCH_ARGS)

bench-scaling: $(VENV)/.tensorkeep-dev build
	$(INSTALL_PACKAGES) time
	$(BIN)/python bench/scaling.py $(BENCH_ARGS)

lint: build-tests lint-tools
	@$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	ruff format --check --quiet
	ruff check --quiet
	mypy
	$(BIN)/python scripts/check_layers.py
	@$(BIN)/python scripts/tidy.py $(CLANG_TIDY) $(BUILD) $(filter-out examples/%,$(filter %.cpp,$(CXX_FILES)))

format: $(VENV)/.tensorkeep-dev lint-tools
	@$(CLANG_FORMAT) -i $(CXX_FILES)
	ruff check --quiet --fix --exit-zero
	ruff format --quiet

# The package is installed as users get it, and the build folder makes that incremental.
INSTALL_PROJECT = $(PIP) --compile --no-build-isolation --no-deps --force-reinstall . \
  --config-settings=build-dir=$(BUILD) --config-settings=cmake.define.TENSORKEEP_TESTS=

build: $(VENV)/.tensorkeep-run
	@echo "Building tensorkeep; the first time takes a few minutes."
	@$(INSTALL_PROJECT)OFF

build-tests: $(VENV)/.tensorkeep-dev
	$(INSTALL_PACKAGES) libgtest-dev libgmock-dev
	@echo "Building tensorkeep; the first time takes a few minutes."
	@$(INSTALL_PROJECT)ON

system-packages:
	@$(INSTALL_PACKAGES) g++ ca-certificates python3-dev python3-venv \
	  libsimdjson-dev libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev zlib1g-dev libdeflate-dev libisal-dev libssl-dev \
	  libzstd-dev liblz4-dev libsnappy-dev libhdf5-dev libcurl4-openssl-dev libpugixml-dev

lint-tools:
	@$(INSTALL_PACKAGES) $(CLANG_FORMAT) $(CLANG_TIDY) $(subst -tidy,,$(CLANG_TIDY))

build-tools: $(VENV)/.tensorkeep-tools

$(VENV)/.tensorkeep-tools: | system-packages
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) cmake ninja
	@touch $@

$(VENV)/.tensorkeep-run: requirements/run.txt | build-tools
	$(BIN)/python -c 'import torch' 2>/dev/null || $(PIP) torch==2.13.0
	$(PIP) -r $<
	@touch $@

$(VENV)/.tensorkeep-dev: requirements/dev.txt $(VENV)/.tensorkeep-run
	$(PIP) -r $<
	@touch $@

clean:
	rm -rf build dist

include $(wildcard make/*.mk)
