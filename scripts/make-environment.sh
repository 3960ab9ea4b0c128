#!/usr/bin/env bash
# Makes a virtual environment for the tests, without Keyrow. Arguments: its kind and its folder.
#   oldest  Python, CMake and every requirement of pyproject.toml are exactly their lower bounds.
#   newest  Every package is the newest release for the Python of .venv.
set -euo pipefail
kind=$1 env=$2
packages=(--requirement pyproject.toml --all-extras --requirement requirements/test.txt)

if [ "$kind" = oldest ]; then
  # Without pyenv or another Python of that version, uv downloads one.
  for folder in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin; do PATH=$PATH:$folder; done
  uv venv --quiet --clear --no-project --python "$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)" "$env"
  {
    grep -oE '"[A-Za-z0-9_.-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/'
    sed -n 's/^cmake_minimum_required(VERSION \([0-9.]*\))/cmake==\1/p' CMakeLists.txt
  } >"$env/lower-bounds.txt"
  packages+=(cmake --constraint "$env/lower-bounds.txt")
else
  uv venv --quiet --clear --no-project --python .venv/bin/python "$env"
  # By itself first, so that no other package can hold it back.
  uv pip install --quiet --python "$env/bin/python" torch
  packages+=("$(uv pip freeze --quiet --python "$env/bin/python" | grep '^torch==')")
fi
uv pip install --quiet --python "$env/bin/python" "${packages[@]}"
echo "The $kind environment has $("$env/bin/python" --version) and" \
  "$(uv pip freeze --quiet --python "$env/bin/python" | grep '^torch==')."
