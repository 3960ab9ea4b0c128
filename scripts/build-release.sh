#!/usr/bin/env bash
# Installs an earlier commit of Keyrow into a folder of its own, for the benchmarks to run against.
# Usage: build-release.sh COMMIT FOLDER, with the Python of .venv first on the PATH.
set -euo pipefail
commit=$1 folder=$2
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT

git archive "$commit" | tar -x -C "$source"
rm -rf "$folder"
KEYROW_CUDA=OFF python -m pip install --quiet --no-build-isolation --no-deps --target "$folder" "$source"
