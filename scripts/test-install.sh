#!/usr/bin/env bash
# Installs Keyrow as its users do, and uses it outside the checkout: in new environments without
# torch, and in the given one of make-environment.sh. It builds with the oldest tools that we support.
set -euo pipefail
root=$PWD env=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
PATH=$("$env/bin/python" -c 'import cmake; print(cmake.CMAKE_BIN_DIR)'):$PATH
sample=${KEYROW_TEST_DATA:+$(realpath "$KEYROW_TEST_DATA")/criteo/kaggle_merged.tsv.gz}
cd "$scratch"

# Exports a run with the Keyrow of an environment. kr.serving.Model, and any program that is named,
# must give the log's first records the scores of `keyrow predict`.
serves() { # The environment, a folder with `run` and `scores.csv`, the log, and perhaps a program.
  "$1/bin/keyrow" export "$2/run" --out "$2/export" >/dev/null
  "$1/bin/python" - "${@:2}" <<'PYTHON'
import itertools, subprocess, sys

import numpy as np
from xopen import xopen

import keyrow as kr

folder, log, *programs = sys.argv[1:]
names = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
with xopen(log, threads=0) as lines:
    records = [dict(zip(names, line.rstrip("\n").split("\t"))) for line in itertools.islice(lines, 20)]
expected = np.loadtxt(f"{folder}/scores.csv", skiprows=1, max_rows=len(records))
np.testing.assert_allclose(kr.serving.Model(f"{folder}/export").predict(records), expected, atol=1e-5)
for program in programs:
    calls = ([program, f"{folder}/export", *map("=".join, record.items())] for record in records)
    np.testing.assert_allclose([float(subprocess.check_output(call)) for call in calls], expected, atol=1e-5)
PYTHON
}

# Trains, resumes, evaluates, predicts and serves with the Keyrow of this environment.
works_without_torch() (
  cd "$1"
  bin/python -c 'import importlib.util as u, sys; sys.exit(u.find_spec("torch") and "torch came along")'
  log=${sample:-log.tsv}
  [ -n "$sample" ] || bin/keyrow generate "$log" --rows 24000 >/dev/null
  bin/keyrow train "$log" --out run --json 2>notices >trained.json || { cat notices; exit 1; }
  grep countnet notices
  bin/keyrow train "$log" --out run --json --resume 2>notices >resumed.json || { cat notices; exit 1; }
  bin/keyrow eval run "$log" --json >evaluated.json
  bin/keyrow predict run "$log" -o scores.csv
  bin/python - <<'PYTHON'
import json

from pyarrow import csv

trained, resumed, evaluated = (json.load(open(f"{n}.json")) for n in ("trained", "resumed", "evaluated"))
scores = csv.read_csv("scores.csv").columns[-1].to_numpy()
assert trained["auc"] > 0.7 and trained["log_loss"] < 0.6, trained
assert resumed == trained, resumed
assert evaluated["auc"] > 0.7, evaluated
assert len(scores) == trained["train_rows"] + trained["test_rows"] and 0 < scores.min() < scores.max() < 1
print(trained)
PYTHON
  serves . . "$log"
  printf 'user,item\nann,007\nann,42\nbo,42\n' >pairs.csv
  bin/keyrow train pairs.csv --task retrieval --no-test --out pairs 2>/dev/null
  bin/keyrow recommend pairs -o - 2>/dev/null | grep '^bo,007,1,'
  status=0
  bin/keyrow train "$log" --model dlrm 2>notices || status=$?
  tail -n 1 notices | grep -F "pip install '.[torch]'"
  [ $status = 2 ]
)

# One build serves all that follows. Given a commit's hash, pip keeps its wheel in the cache, and
# with --no-clean it keeps its clone.
echo "From a git URL, without CUDA or torch, built by $(cmake --version | sed -n 1p)"
for name in from-git from-wheel; do "$env/bin/python" -m venv --without-pip $name; done
TMPDIR=$scratch CMAKE_EXECUTABLE=$(command -v cmake) KEYROW_CUDA=OFF \
  python -m pip --python from-git/bin/python install --quiet --no-compile --no-clean \
  --cache-dir "$scratch/cache" --build-constraint "$env/lower-bounds.txt" -Cbuild-dir="$scratch/build" \
  "git+file://$root@$(git -C "$root" rev-parse HEAD)"
wheel=$(find "$scratch/cache" -name 'keyrow-*.whl')
cp "$wheel" "$env"  # For the tests in other environments.
source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' build/CMakeCache.txt)
works_without_torch from-git

echo "From that wheel, without torch"
uv pip install --quiet --python from-wheel/bin/python "$wheel"
works_without_torch from-wheel

# In the wheel's build folder, so that the engine is not compiled again.
for cuda in OFF ON; do
  echo "cmake --install and find_package, with KEYROW_CUDA=$cuda"
  cmake -S "$source" -B build -DKEYROW_PYTHON=OFF -DKEYROW_CUDA=$cuda -DCMAKE_MAKE_PROGRAM="$(command -v ninja)" >/dev/null
  cmake --build build -- --quiet
  cmake --install build --prefix "$scratch/prefix" >/dev/null
  cmake -S "$source/examples/cpp" -B example -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
  cmake --build example -- --quiet
  example/train
  serves from-wheel from-wheel "${sample:-from-wheel/log.tsv}" example/predict
done

echo "Each public header is installed, and compiles on its own"
diff -r "$source/include" prefix/include
find prefix/include -name '*.h' -print0 | xargs -0 -n 1 -P "$(nproc)" \
  "${CXX:-c++}" -std=c++20 -Wall -Wextra -Werror -fsyntax-only -Iprefix/include -x c++ /dev/null -include

echo "The README's code and commands, from the wheel with its extras"
pip=(python -m pip --python "$env/bin/python" --quiet)
"${pip[@]}" install --no-deps --force-reinstall "$wheel"
"${pip[@]}" check
ln -s "$env" env
env/bin/python -c "import keyrow; assert '/site-packages/' in keyrow.__file__, keyrow.__file__"
awk '/^```/ { inside = /python/; next } inside' "$root/README.md" >readme.py
grep -q 'import keyrow' readme.py
env/bin/python readme.py
env/bin/keyrow generate log.tsv --rows 2000
env/bin/keyrow train log.tsv --model dlrm --json --out run

echo "Serving that run without torch, and from C++"
env/bin/keyrow predict run log.tsv -o scores.csv
serves from-wheel . log.tsv example/predict
ids=$(head -3 log.tsv | cut -f 15)
example/serve run C1 $ids | env/bin/python -c '
import sys, torch, keyrow as kr
model = torch.nn.ModuleDict({"sparse": kr.nn.EmbeddingBagCollection([kr.TableConfig("C1", 16)])})
kr.load("run", model, strict=False)
mean = model.sparse.tables["C1"].get(kr.hash_keys(sys.argv[1:])).mean(0)
served = torch.tensor([list(map(float, line.split())) for line in sys.stdin])
assert mean.all() and torch.allclose(served, mean.expand(4, 16)), (served, mean)' $ids
{ env/bin/keyrow train log.tsv --device cuda 2>&1 || true; } | grep 'built without CUDA'
