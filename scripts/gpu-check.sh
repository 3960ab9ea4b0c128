#!/usr/bin/env bash
# Builds for this machine's GPU, tests on it and runs the GPU benchmarks. Nothing is downloaded.
# shellcheck disable=SC2317  # run_stage calls the stages by name.
set -euo pipefail

all_stages=(build cpp engine tensors memcheck synccheck bench)
usage() {
  cat <<TEXT
Usage: $0 [OPTION]... [STAGE]...
Stages, by default all: ${all_stages[*]}. Every run starts with the build.
  --python PATH    A Python with torch, nanobind and pytest; by default that of .venv, or python3
  --logs FOLDER    Gets a log for each stage; by default build/gpu/logs
  --gtest FOLDER   GoogleTest's sources, for a machine that lacks the library
  --limit SECONDS  The most time that a stage may take; by default 420
  --harness        A rehearsal, in which CPU threads stand in for the GPU
  --built FOLDER   A finished CMake build, with its tests, to take in place of a new one
TEXT
}
refuse() { { echo "$1"; usage; } >&2; exit 2; }

root=$(realpath "$(dirname "$0")/..")
env=$root/build/gpu/env not_run=77
python=python3 logs=$root/build/gpu/logs gtest='' built='' limit=420 harness='' stages=()
if [ -x "$root/.venv/bin/python" ]; then python=$root/.venv/bin/python; fi
while [ $# -gt 0 ]; do
  case $1 in
    --python | --logs | --gtest | --built | --limit)
      [ $# -gt 1 ] || refuse "$1 needs a value."
      declare "${1#--}=$2"
      shift
      ;;
    --harness) harness=yes ;;
    -h | --help) usage && exit ;;
    *)
      [[ " ${all_stages[*]} " == *" $1 "* ]] || refuse "There is no stage or option '$1'."
      stages+=("$1")
      ;;
  esac
  shift
done
[ -z "$gtest" ] || [ -f "$gtest/CMakeLists.txt" ] || refuse "$gtest does not hold GoogleTest's sources."
base_python=$("$python" -c 'import sys; print(sys.executable)') || refuse "$python is not a Python."
logs=$(realpath -m "$logs") gtest=${gtest:+$(realpath "$gtest")}
build=$(realpath -m "${built:-$root/build/gpu/cmake}")
mkdir -p "$logs"
cd "$root"

python=$env/bin/python
PATH=$(dirname "$base_python"):$PATH:/usr/local/cuda/bin
cores=$(env -u OMP_NUM_THREADS nproc)
export PYTHONUNBUFFERED=1 OMP_WAIT_POLICY=passive

has_gtest=ON
if [ -z "$gtest" ] && ! "${CXX:-c++}" -E -x c++ - <<<'#include <gtest/gtest.h>' &>/dev/null; then
  has_gtest=OFF
fi

if [ -n "$harness" ]; then
  cpp_tests=$build/tests/gpu/keyrow_tests_harness
else
  cpp_tests=$build/tests/gpu/keyrow_tests_cuda
fi

pytest=("$python" -m pytest -p no:cacheprovider --verbose --durations=5)

# The value of pytest's --engine.
engine() { if [ -n "$harness" ]; then echo "$build"/tests/harness/_core*.so; else echo cuda; fi; }

compile() {
  local arch=90 targets=(_core)
  if [ -n "$harness" ]; then
    targets+=(keyrow_harness_module)
  else
    arch=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sed -n '1s/\.//p')
  fi
  if [ "$has_gtest" = ON ]; then targets+=("${cpp_tests##*/}"); fi
  # shellcheck disable=SC2086  # CMAKE_ARGS is a list of words, as for pip.
  cmake -S . -B "$build" -G Ninja -DKEYROW_PYTHON=ON -DKEYROW_CUDA=ON -DKEYROW_TESTS=$has_gtest \
    -DKEYROW_HARNESS="${harness:-OFF}" -DKEYROW_GTEST_SOURCE="$gtest" \
    -DCMAKE_CUDA_ARCHITECTURES="$arch" -DPython_EXECUTABLE="$python" -Unanobind_DIR ${CMAKE_ARGS:-}
  cmake --build "$build" --parallel "$cores" --target "${targets[@]}"
}

stage_build() {
  [ -n "$harness" ] || nvidia-smi || { echo "There is no GPU here. --harness rehearses without one."; return 1; }
  # An environment that borrows the given one's packages. It takes plain paths, so that no import
  # hook comes along, such as that of an editable Keyrow.
  "$base_python" -m venv --clear --without-pip "$env"
  "$base_python" -c 'import sys; print(*sys.path[1:], sep="\n")' \
    >"$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/borrowed.pth"
  "$python" -c 'import hypothesis, pytest, sys, torch; print("Python", sys.version, "torch", torch.__version__)'
  [ -n "$built" ] || compile
  scripts/copy-package.sh "$build" "$env"
  [ -n "$harness" ] || "$python" -c 'import keyrow as kr; kr.Table(kr.TableConfig("probe", 1), "cuda")'
}

stage_cpp() {
  if [ "$has_gtest" = OFF ]; then
    echo "The C++ tests need GoogleTest. Bring its sources, and name them with --gtest."
    return "$not_run"
  fi
  KEYROW_TEST_DEVICE=cuda "$cpp_tests" --gtest_filter='-KeyIndex.*:CheckpointFaults.*'
}

stage_engine() {
  if "$python" -c 'import xdist' 2>/dev/null; then
    pytest+=("--numprocesses=$((cores < 4 ? cores : 4))" --dist=worksteal)
  fi
  "${pytest[@]}" --engine="$(engine)" --ignore tests/python/pytorch/test_gpu.py
}

# In one process, since a test takes all of the GPU's memory.
stage_tensors() { "${pytest[@]}" ${harness:+"--engine=$(engine)"} tests/python/pytorch/test_gpu.py; }

sanitize() {
  local tool=(compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no) command
  if [ -n "$harness" ]; then tool=(); fi
  if [ "$has_gtest" = ON ]; then
    command=("$cpp_tests" --gtest_filter='Twins.*:Routing.*:Faults.A*')
  else
    command=("${pytest[@]}" -m kernels ${harness:+"--engine=$(engine)"} tests/python/pytorch/test_gpu.py)
  fi
  # Torch's cache would hide a write past the end of a tensor.
  KEYROW_TEST_DEVICE=cuda PYTORCH_NO_CUDA_MEMORY_CACHING=1 "${tool[@]}" "${command[@]}" && return
  # As it does in some sandboxes.
  if grep -q 'Device not supported' "$logs/$1.log"; then return "$not_run"; fi
  return 1
}
stage_memcheck() { sanitize memcheck; }
stage_synccheck() { sanitize synccheck; }

stage_bench() {
  [ -n "$harness" ] || unset OMP_WAIT_POLICY
  "$python" -m bench.gpu --output "$logs/bench.json" ${harness:+--miniature}
}

# Each stage runs in a process group of its own, which `timeout` ends as a whole.
settings=(base_python build built cores cpp_tests env gtest harness has_gtest logs not_run pytest python)
run_stage() {
  local status=0 start=$SECONDS
  echo "== $1"
  timeout --kill-after 5 "$limit" bash -euo pipefail -c \
    "$(declare -p "${settings[@]}"; declare -f); stage_$1" \
    </dev/null >"$logs/$1.log" 2>&1 &
  stage_id=$!
  wait $stage_id || status=$?
  case $status in
    0) outcome=passed ;;
    "$not_run") outcome="NOT RUN: this machine lacks what it takes" ;;
    124) outcome="FAILED: out of time" ;;
    *) outcome="FAILED with status $status" ;;
  esac
  echo "$1: $outcome ($((SECONDS - start)) s)" >>"$logs/$1.log"
  tail -n $((status == 0 ? 3 : 40)) "$logs/$1.log"
  summary+=("$(tail -n 1 "$logs/$1.log")")
  return $status
}
trap 'kill "${stage_id:-}" 2>/dev/null; exit 130' INT TERM

# A stage that cannot run is a failure only if it was asked for by name.
summary=() failed=0 named=${#stages[@]}
[ "$named" != 0 ] || stages=("${all_stages[@]}")
if run_stage build; then
  for stage in "${stages[@]}"; do
    [ "$stage" = build ] || run_stage "$stage" || [[ $? = "$not_run" && $named = 0 ]] || failed=1
  done
else
  failed=1
fi
echo "== ${harness:+On the harness, not on a GPU. }The logs are in $logs"
printf '%s\n' "${summary[@]}"
exit $failed
