#!/usr/bin/env bash
# Runs clang-tidy on all C++. Most of its time goes to system headers, so it reads each directory as
# one source; the static analyzer follows includes from a file whose name has "UnifiedSource" in it.
set -euo pipefail
scratch=$PWD/build/tidy jobs=$1
rm -rf "$scratch" && mkdir -p "$scratch"

# Clang needs to be shown GCC's omp.h, and only that.
ln -s "$("${CXX:-c++}" -print-file-name=include/omp.h)" "$scratch/omp.h"
cuda=$(dirname "$(realpath "$(command -v nvcc)")")/../include
flags=(-std=c++20 -Wall -Wextra -Wshadow "-I$PWD/include" "-I$PWD/src" "-I$PWD/tests/cpp"
  -isystem "$scratch" -isystem "$cuda" -isystem "$cuda/cccl"
  -isystem "$(python -c 'import nanobind; print(nanobind.include_dir())')"
  -isystem "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
  '-D__malloc__(...)=__malloc__' '-DKEYROW_FIXTURES=""'
  # At its default depth, the analyzer spends ten minutes, mostly inside the standard library.
  -Xclang -analyzer-config -Xclang max-nodes=30000)

task() { # The directory, a name, and more flags.
  local source=$scratch/UnifiedSource-$2.cpp
  printf '#include "%s"  // NOLINT(bugprone-suspicious-include)\n' "$PWD/$1"/*.cpp >"$source"
  # The analyzer does not understand the macros of GoogleTest and nanobind.
  [[ $1 == tests/cpp || $1 == tests/gpu || $1 == bindings/python ]] && printf '%q ' '--checks=-clang-analyzer-*'
  printf '%q ' "$source" -- "${flags[@]}" "${@:3}"
  echo
}

tasks() {
  for directory in $(find src tests bindings -name '*.cpp' -printf '%h\n' | sort -u); do
    [[ $directory == src/*/kernels ]] || task "$directory" "${directory//\//-}"
  done
  kernels() {
    for directory in src/{cpu,learn,serve}/kernels; do
      task "$directory" "${directory//\//-}-$1" "-DKEYROW_ISA=$1" "-DKEYROW_ISA_NAME=\"$1\"" \
        "-DKEYROW_LANES=$2" "${@:3}"
    done
  }
  kernels baseline 4
  if [ "$(uname -m)" = x86_64 ]; then
    kernels avx2 8 -march=haswell
    kernels avx512 16 -march=skylake-avx512
  fi
  for example in examples/cpp/*.cpp; do echo "$example -- -std=c++20 -Iinclude"; done
}

tasks | xargs -d '\n' -I{} -P "$jobs" bash -c 'clang-tidy --quiet {}' 2> >(grep -v 'warnings\? generated' >&2)
