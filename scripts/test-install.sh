#!/usr/bin/env bash
# Installs Keyrow as its users do, and uses it outside the checkout. It builds with the oldest tools
# that we support, into the given environment of make-environment.sh.
set -euo pipefail
root=$PWD env=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
PATH=$("$env/bin/python" -c 'import cmake; print(cmake.CMAKE_BIN_DIR)'):$PATH
cd "$scratch"

# One build covers pip's ways in: it builds the last commit in isolation, and leaves a wheel.
echo "A wheel without CUDA, built by $(cmake --version | sed -n 1p)"
git clone --quiet "$root" source
pip=(python -m pip --python "$env/bin/python" --quiet)
CMAKE_EXECUTABLE=$(command -v cmake) KEYROW_CUDA=OFF "${pip[@]}" wheel --no-deps --wheel-dir wheels \
  --build-constraint "$env/lower-bounds.txt" -Cbuild-dir="$scratch/build" \
  -Ccmake.define.CMAKE_UNITY_BUILD=ON ./source

# In the wheel's build folder, so that the engine is not compiled again.
for cuda in OFF ON; do
  echo "cmake --install and find_package, with KEYROW_CUDA=$cuda"
  cmake -S source -B build -DKEYROW_PYTHON=OFF -DKEYROW_CUDA=$cuda -DCMAKE_MAKE_PROGRAM="$(command -v ninja)" >/dev/null
  cmake --build build -- --quiet
  cmake --install build --prefix "$scratch/prefix" >/dev/null
  cmake -S source/examples/cpp -B example -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
  cmake --build example -- --quiet
  example/train
done

echo "Each public header is installed, and compiles on its own"
diff -r source/include prefix/include
find prefix/include -name '*.h' -print0 | xargs -0 -n 1 -P "$(nproc)" \
  "${CXX:-c++}" -std=c++20 -Wall -Wextra -Werror -fsyntax-only -Iprefix/include -x c++ /dev/null -include

echo "The README's code and commands, from the wheel"
"${pip[@]}" install --no-deps --force-reinstall wheels/*.whl
"${pip[@]}" check
ln -s "$env" env
env/bin/python -c "import keyrow; assert '/site-packages/' in keyrow.__file__, keyrow.__file__"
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
{ env/bin/keyrow train log.tsv --device cuda 2>&1 || true; } | grep 'built without CUDA'
