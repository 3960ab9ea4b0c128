# make demo    set up .venv, generate a click log and train on it
# make test    run the C++ and Python tests
# make bench   run the benchmarks; ONLY=name picks rows
# make check   all else that CI runs: linters, sanitizers, instruction sets, packaging
# make gpu-check  build for this machine's GPU, test and benchmark on it; needs no network
# make fuzz    run libFuzzer on the checkpoint parsers for SECONDS, by default ten minutes
# make format  format all code

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint requirements/constraints.txt
NEED := scripts/need-packages.sh
JOBS ?= $(shell nproc)
BUILD := build/dev
# Two at a time. Idle OpenMP threads must then sleep, or they would take each other's cores.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2 --dist worksteal
HARNESS := tests/gpu/keyrow_tests_harness --gtest_brief=1
CXX_FILES = $(shell find include src bindings tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')

COMMA := ,
sanitized = cmake -S . -B build/$(1) -G Ninja -DKEYROW_TESTS=ON -DKEYROW_SANITIZE=$(2) \
  -DKEYROW_CUDA=OFF -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1 --log-level=WARNING && cmake --build build/$(1) -- --quiet

export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.NOTPARALLEL:
.PHONY: demo test bench fuzz gpu-check check lint tidy format sanitize test-isas test-harness test-install package package-with-tests

demo: package
	$(BIN)/keyrow generate build/demo.tsv --rows 500000 --force
	$(BIN)/keyrow train build/demo.tsv

test: .venv/dev.stamp package-with-tests
	$(BIN)/ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	$(PYTEST)

bench: .venv/dev.stamp package
	$(BIN)/python -m bench $(ONLY)

fuzz:
	@$(NEED) clang fuzzer
	scripts/fuzz.sh $(or $(SECONDS),600)

gpu-check:
	scripts/gpu-check.sh $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) $(GTEST_SOURCE)

check: lint tidy test-isas test-harness sanitize test-install

lint: .venv/dev.stamp
	@$(NEED) clang-format
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

tidy: .venv/base.stamp
	@$(NEED) clang-tidy gtest
	scripts/tidy.sh $(JOBS)

format: .venv/dev.stamp
	@$(NEED) clang-format
	@clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

test-isas: package-with-tests
	scripts/test-isas.sh $(BUILD) '-Checkpoint*'

# The Python tests of the engine, with every table on the GPU harness.
test-harness: .venv/dev.stamp package-with-tests
	$(PYTEST) -m 'not cpu_engine' --engine=$$(echo $(BUILD)/tests/harness/_core*.so)

sanitize: .venv/base.stamp
	@$(NEED) gtest
	$(call sanitized,asan,address$(COMMA)undefined)
	scripts/test-isas.sh build/asan
	KEYROW_TEST_DEVICE=cuda build/asan/$(HARNESS) --gtest_filter='-KeyIndex.*:CheckpointFaults.*'
	$(call sanitized,tsan,thread)
	setarch -R build/tsan/tests/cpp/keyrow_tests --gtest_brief=1 --gtest_filter='Threads.*:Gather.*:Shard.*'
	KEYROW_TEST_DEVICE=cuda setarch -R build/tsan/$(HARNESS) \
	  --gtest_filter='Threads.*:Gather.*:Twins.*:Faults.*:Harness.*'

test-install: .venv/base.stamp
	@$(NEED) git
	scripts/test-install.sh

# An editable install: Python changes take effect at once, and C++ is rebuilt where it changed.
package package-with-tests: .venv/base.stamp
	@$(if $(findstring tests,$@),$(NEED) gtest)
	$(PIP) --no-build-isolation --no-deps --editable . -Cbuild-dir=$(BUILD) \
	  -Ccmake.define.KEYROW_TESTS=$(if $(findstring tests,$@),ON,OFF) $(CONFIG)

.venv/base.stamp: requirements/base.txt requirements/constraints.txt
	@PYTHON=$(PYTHON) $(NEED) compiler python
	$(PYTHON) -m venv .venv
	@echo "Installing PyTorch and the build tools into .venv. This takes a few minutes, once."
	$(PIP) --upgrade pip
	$(PIP) --requirement requirements/base.txt
	@touch $@

# TorchRec asks for the GPU build of FBGEMM, so its dependencies are listed by hand.
.venv/dev.stamp: .venv/base.stamp requirements/dev.txt
	$(PIP) --requirement requirements/dev.txt
	$(PIP) --no-deps torchrec
	@touch $@
