#!/usr/bin/env bash
# Builds for this machine's GPU, tests on it and runs the GPU benchmarks. Nothing is downloaded.
# Arguments: a Python that has torch, pytest and the build tools; GoogleTest's sources, if need be.
set -euo pipefail
python=$1 gtest=${2:+$(realpath "$2")} build=$PWD/build/gpu
export PYTHONUNBUFFERED=1 CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)

# An environment that borrows the given one's packages, and leaves them as they are.
site='import sysconfig; print(sysconfig.get_path("purelib"))'
PATH=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$PATH
"$python" -m venv --without-pip "$build/env"
"$python" -c 'import site; print("import site;", *(f"site.addsitedir({p!r});" for p in site.getsitepackages()))' \
  >"$("$build/env/bin/python" -c "$site")/borrowed.pth"
python=$build/env/bin/python

arch=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | head -1 | tr -cd 0-9) || arch=
echo "== Building for sm_${arch:-90}"
"$python" -m pip install --quiet --no-index --no-build-isolation --no-deps --ignore-installed . \
  -Cbuild-dir="$build/cmake" -Ccmake.define.KEYROW_CUDA=ON -Ccmake.define.KEYROW_TESTS=ON \
  -Ccmake.define.CMAKE_CUDA_ARCHITECTURES="${arch:-90}" -Ccmake.define.KEYROW_GTEST_SOURCE="$gtest"

"$python" - <<'PYTHON'
import sys

import keyrow as kr

try:
    kr.Table(kr.TableConfig("probe", 1), "cuda")
except RuntimeError as error:
    sys.exit(f"The build is complete, but there is no GPU to check it on: {error}")
PYTHON

failed=()
stage() { # A name, its limit in seconds, and a command.
  echo "== $1"
  timeout -k 5 "$2" "${@:3}" || failed+=("$1")
}
cpp=(env KEYROW_TEST_DEVICE=cuda)
tests=("$build/cmake/tests/gpu/keyrow_tests_cuda" --gtest_brief=1)
pytest=("$python" -m pytest -q -p no:cacheprovider)
if "$python" -c 'import xdist' 2>/dev/null; then pytest+=(-n 4); fi

stage "C++ tests" 60 "${cpp[@]}" "${tests[@]}" --gtest_filter='-KeyIndex.*:CheckpointFaults.*'
stage "Python tests with CUDA tensors" 90 "${pytest[@]}" tests/python/test_gpu.py
stage "Python tests of the engine" 90 "${pytest[@]}" -m 'not cpu_engine' --engine=cuda
for tool in memcheck synccheck; do
  stage "compute-sanitizer: $tool" 45 "${cpp[@]}" compute-sanitizer --tool $tool --error-exitcode 1 \
    --report-api-errors no "${tests[@]}" --gtest_filter='Twins.*:Faults.A*'
done
stage "Benchmarks" 150 "$python" -m bench.gpu

[ ${#failed[@]} = 0 ] || { printf 'Failed: %s\n' "${failed[@]}" >&2; exit 1; }
