#!/usr/bin/env bash
# Installs Keyrow as its users do, and uses it outside the checkout.
set -euo pipefail
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

echo "cmake --install and find_package"
cmake -S "$root" -B library -G Ninja -DCMAKE_UNITY_BUILD=ON --log-level=WARNING >/dev/null
cmake --build library -- --quiet
cmake --install library --prefix prefix >/dev/null
cmake -S "$root/examples/cpp" -B example -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
cmake --build example -- --quiet
example/train

# One build covers pip's three ways in: it clones the last commit, builds the tree in isolation as
# `pip install .` does, and leaves a wheel. The new environment borrows torch, which is large.
echo "A wheel from git+file://"
python -m pip wheel --quiet --no-deps --wheel-dir wheels -Ccmake.define.CMAKE_UNITY_BUILD=ON "git+file://$root"
python -m venv --without-pip env
site='import sysconfig; print(sysconfig.get_path("purelib"))'
python -c "$site" >"$(env/bin/python -c "$site")/borrowed.pth"
python -m pip --python env/bin/python install --quiet --no-deps --ignore-installed wheels/*.whl
env/bin/python -c "import keyrow; assert keyrow.__file__.startswith('$scratch'), keyrow.__file__"
env/bin/keyrow generate log.tsv --rows 2000
env/bin/keyrow train log.tsv --json
if ! command -v nvidia-smi >/dev/null; then
  { env/bin/keyrow train log.tsv --device cuda 2>&1 || true; } | grep 'built without CUDA'
fi
