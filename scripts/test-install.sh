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
awk '/^```/ { inside = /python/; next } inside' "$root/README.md" >readme.py
grep -q 'import keyrow' readme.py
env/bin/python readme.py
env/bin/keyrow generate log.tsv --rows 2000
env/bin/keyrow train log.tsv --json --out run

echo "Serving that run from C++"
ids=$(head -3 log.tsv | cut -f 15)
example/serve run C1 $ids | env/bin/python -c '
import sys, torch, keyrow as kr
model = torch.nn.ModuleDict({"sparse": kr.nn.EmbeddingBagCollection([kr.TableConfig("C1", 16)])})
kr.load("run", model, strict=False)
mean = model.sparse.tables["C1"].get(kr.hash_keys(sys.argv[1:])).mean(0)
served = torch.tensor([list(map(float, line.split())) for line in sys.stdin])
assert mean.all() and torch.allclose(served, mean.expand(4, 16)), (served, mean)' $ids
if ! command -v nvidia-smi >/dev/null; then
  { env/bin/keyrow train log.tsv --device cuda 2>&1 || true; } | grep 'built without CUDA'
fi
