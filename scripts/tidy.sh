#!/usr/bin/env bash
# Runs clang-tidy on all C++, with the compile commands of a build directory.
set -euo pipefail
build=$1 jobs=$2

# Clang needs to be shown GCC's omp.h, and only that.
mkdir -p "$build/tidy"
ln -sf "$("${CXX:-c++}" -print-file-name=include/omp.h)" "$build/tidy/omp.h"
flags=(--quiet "--extra-arg=-isystem$PWD/$build/tidy" "--extra-arg=-D__malloc__(...)=__malloc__")

find tests src bindings -name '*.cpp' -print0 |
  xargs -0 -n 1 -P "$jobs" clang-tidy -p "$build" "${flags[@]}" 2> >(grep -v 'warnings\? generated' >&2)
clang-tidy --quiet examples/cpp/*.cpp -- -std=c++20 -Iinclude 2> >(grep -v 'warnings\? generated' >&2)
