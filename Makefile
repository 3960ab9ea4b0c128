# make demo    set up .venv without PyTorch, generate a click log and train on it
# make test    run the C++ and Python tests
# make test-tensorflow  run the tests of the TensorFlow front end
# make bench   run the benchmarks; ONLY=name picks rows, and ONLY=all adds the long ones
# make check   all else that CI runs: linters, sanitizers, instruction sets, packaging, versions
# make gpu-check  build for this machine's GPU, test and benchmark on it; STAGES picks stages
# make fuzz    run libFuzzer on the parsers of stored files for SECONDS, by default ten minutes
# make format  format all code

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# CI takes "uv pip", which is faster, but does not read pip's configuration.
INSTALLER ?= pip
INSTALL := $(BIN)/python -m $(INSTALLER) install --quiet --constraint requirements/constraints.txt
NEED := scripts/need-packages.sh
JOBS ?= $(shell nproc)
BUILD := build/dev
# Two at a time. Idle OpenMP threads must then sleep, or they would take each other's cores.
pytest = OMP_WAIT_POLICY=passive $(1)/bin/python -m pytest -q -n 2 --dist worksteal
TENSORFLOW_TESTS := tests/python/tf
# For other versions of the dependencies: no slow tests, no real logs and fewer random examples.
brief_pytest = KEYROW_TEST_DATA= $(pytest) -m 'not slow' --hypothesis-profile brief
# Their subject is the engine or pyarrow, and the other tests cover what they use of torch.
NOT_ABOUT_TORCH := $(addprefix tests/python/,$(patsubst %,readers/test_%.py,click_log frames labels log_formats passes roles) \
  learn/test_keep.py learn/test_scoring.py runs/test_metrics.py 'serve/*' 'retrieval/*' 'learn/test_countnet*' '*estimator*' test_cpp_layers.py test_extras.py)
HARNESS := tests/gpu/keyrow_tests_harness --gtest_brief=1
CXX_FILES = $(shell find include src bindings tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')

COMMA := ,
sanitized = cmake -S . -B build/$(1) -G Ninja -DKEYROW_TESTS=ON -DKEYROW_SANITIZE=$(2) \
  -DKEYROW_CUDA=OFF -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1 --log-level=WARNING && cmake --build build/$(1) -- --quiet

export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# uv installs no bytecode. Unless Python may write it, each new process compiles torch's sources.
unexport PYTHONDONTWRITEBYTECODE

# Makes two lists of targets side by side, each in its order, once the package is built. The second
# runs at a niceness, which is chosen so that it does not go on alone while a core is idle.
in_order = $(MAKE) --no-print-directory --keep-going --old-file=package-with-tests
side_by_side = @OMP_WAIT_POLICY=passive scripts/side-by-side.sh '$(in_order) $(1)' 'nice -n $(3) $(in_order) $(2)'

.NOTPARALLEL:
.PHONY: demo test bench fuzz gpu-check check lint tidy format sanitize test-cpp test-python test-isas \
  test-harness test-install test-oldest test-newest test-tensorflow test-oldest-tensorflow package package-with-tests

demo: export KEYROW_CUDA := OFF
demo: package
	$(BIN)/keyrow generate build/demo.tsv --rows 500000 --force
	$(BIN)/keyrow train build/demo.tsv

test: .venv/dev.stamp package-with-tests
	$(call side_by_side,test-python,test-cpp,5)

test-cpp: package-with-tests
	$(BIN)/ctest --test-dir $(BUILD) --output-on-failure --no-tests=error

test-python: .venv/dev.stamp package-with-tests
	@$(NEED) curl namespaces
	$(call pytest,.venv) --ignore $(TENSORFLOW_TESTS)

test-tensorflow: .venv/tensorflow.stamp package-with-tests
	$(call pytest,.venv) $(TENSORFLOW_TESTS)

bench: .venv/bench.stamp build/tfra/stamp build/release/keyrow package-with-tests
	@$(NEED) wrk
	$(BIN)/python -m bench $(ONLY)

fuzz:
	@$(NEED) clang fuzzer
	scripts/fuzz.sh $(or $(SECONDS),600)

gpu-check:
	scripts/gpu-check.sh --python $(or $(wildcard $(BIN)/python),$(PYTHON)) \
	  $(addprefix --gtest ,$(GTEST_SOURCE)) $(addprefix --logs ,$(LOGS)) $(STAGES)

check: .venv/tensorflow.stamp package-with-tests
	@$(NEED) clang-format clang-tidy git
	$(call side_by_side,lint test-tensorflow test-harness test-oldest test-oldest-tensorflow test-newest,sanitize test-isas tidy,0)

lint: .venv/dev.stamp
	@$(NEED) clang-format
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python scripts/check-layers.py
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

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

# A rehearsal of gpu-check, with every table on the harness. `make test` has run its C++ tests.
test-harness: .venv/dev.stamp package-with-tests
	scripts/gpu-check.sh --harness --built $(BUILD) engine tensors bench

sanitize: .venv/base.stamp
	@$(NEED) gtest
	$(call sanitized,asan,address$(COMMA)undefined)
	scripts/test-isas.sh build/asan
	KEYROW_TEST_DEVICE=cuda build/asan/$(HARNESS) --gtest_filter='-KeyIndex.*:CheckpointFaults.*'
	$(call sanitized,tsan,thread)
	setarch -R build/tsan/tests/cpp/keyrow_tests --gtest_brief=1 \
	  --gtest_filter='Threads.*:Gather.*:Shard.*:ServedModel.*:Scorer.*OnAnyThread:Retrieval.*OnAnyThreads'
	KEYROW_TEST_DEVICE=cuda setarch -R build/tsan/$(HARNESS) \
	  --gtest_filter='Threads.*:Gather.*:Twins.*:Faults.*:Harness.*'

test-install: build/oldest/stamp
	@$(NEED) git
	scripts/test-install.sh build/oldest

# The wheel that test-install has installed, with every dependency at its lower bound.
test-oldest: test-install
	$(call brief_pytest,build/oldest) --ignore $(TENSORFLOW_TESTS)

# The module does not link to TensorFlow, so the build of test-tensorflow serves. There is no torch.
test-oldest-tensorflow: build/oldest-tensorflow/stamp package-with-tests
	scripts/copy-package.sh $(BUILD) build/oldest-tensorflow
	$(call brief_pytest,build/oldest-tensorflow) $(TENSORFLOW_TESTS)

# The newest torch that there is. The module does not link to torch, so the same build serves.
# .venv has the newest of all else.
test-newest: build/newest/stamp package-with-tests
	scripts/copy-package.sh $(BUILD) build/newest
	$(call brief_pytest,build/newest) --ignore $(TENSORFLOW_TESTS) $(addprefix --ignore-glob ,$(NOT_ABOUT_TORCH))

# The commit whose training steps the benchmark `release` compares with.
build/release/keyrow: | .venv/base.stamp
	scripts/build-release.sh 370e650 $(@D)

build/%/stamp: .venv/tools.stamp pyproject.toml CMakeLists.txt requirements/test.txt
	scripts/make-environment.sh $* $(@D)
	@touch $@

# An editable install: Python changes take effect at once, and C++ is rebuilt where it changed.
package package-with-tests: .venv/base.stamp
	@$(if $(findstring tests,$@),$(NEED) gtest)
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps --editable . -Cbuild-dir=$(BUILD) \
	  -Ccmake.define.KEYROW_TESTS=$(if $(findstring tests,$@),ON,OFF) $(CONFIG)

.venv/tools.stamp:
	@PYTHON=$(PYTHON) $(NEED) compiler python
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip uv
	@touch $@

.venv/base.stamp: .venv/tools.stamp requirements/base.txt requirements/constraints.txt
	$(INSTALL) --requirement requirements/base.txt
	@touch $@

# TorchRec asks for the GPU build of FBGEMM, so its dependencies are listed by hand.
.venv/dev.stamp: .venv/base.stamp requirements/dev.txt requirements/test.txt
	@echo "Installing PyTorch and the test tools into .venv. This takes a few minutes, once."
	$(INSTALL) --requirement requirements/dev.txt
	$(INSTALL) --no-deps torchrec
	@touch $@

.venv/tensorflow.stamp: .venv/dev.stamp requirements/tensorflow.txt
	$(INSTALL) --requirement requirements/tensorflow.txt
	@touch $@

.venv/bench.stamp: .venv/tensorflow.stamp requirements/bench.txt
	$(INSTALL) --requirement requirements/bench.txt
	@touch $@
