#!/usr/bin/env bash
# Makes a virtual environment without Keyrow. Arguments: its kind and its folder.
#   oldest             Python, CMake and every requirement of pyproject.toml are exactly their lower
#                      bounds. It has all extras but `tensorflow`.
#   newest             The same packages, each in its newest release for the Python of .venv.
#   oldest-tensorflow  The lower bounds with the `tensorflow` extra alone, for the Python of .venv.
#   tfra               TFRA, a peer of the benchmarks, which needs an old TensorFlow.
set -euo pipefail
kind=$1 env=$2
tests=(--requirement pyproject.toml --extra faiss --extra plot --extra serve --extra torch --requirement requirements/test.txt)
bounds=(--constraint "$env/lower-bounds.txt")

install() { uv pip install --quiet --python "$env/bin/python" "$@"; }
versions_of() { uv pip freeze --quiet --python "$env/bin/python" | grep -E "^($1)=="; }

python=.venv/bin/python
if [ "$kind" = oldest ]; then
  # Without pyenv or another Python of that version, uv downloads one.
  for folder in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin; do PATH=$PATH:$folder; done
  python=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
fi
uv venv --quiet --clear --no-project --python "$python" "$env"
{
  grep -oE '"[A-Za-z0-9_.-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/'
  sed -n 's/^cmake_minimum_required(VERSION \([0-9.]*\))/cmake==\1/p' CMakeLists.txt
} >"$env/lower-bounds.txt"

case $kind in
  oldest) install "${tests[@]}" cmake "${bounds[@]}" ;;
  newest)
    install torch # By itself first, so that no other package can hold it back.
    install "${tests[@]}" "$(versions_of torch)"
    ;;
  oldest-tensorflow)
    install --requirement pyproject.toml --extra tensorflow hypothesis pytest pytest-xdist "${bounds[@]}"
    ;;
  tfra)
    install tensorflow==2.16.2 tf-keras==2.16.0 'setuptools<81'
    install --no-deps tensorflow-recommenders-addons==0.8.1
    ;;
esac
echo "The $kind environment has $("$env/bin/python" --version) and" $(versions_of 'torch|tensorflow(-cpu)?|keras').
