#!/usr/bin/env bash
# Runs the C++ tests of a build directory on each instruction set that this processor has.
set -euo pipefail

filter=${2:-*} isas=(baseline)
if grep -qw avx2 /proc/cpuinfo; then isas+=(avx2); fi
if grep -qw avx512vl /proc/cpuinfo; then isas+=(avx512); fi
for isa in "${isas[@]}"; do
  echo "C++ tests of $1 on $isa"
  KEYROW_ISA=$isa "$1/tests/cpp/keyrow_tests" --gtest_brief=1 --gtest_filter="$filter"
  filter='-Checkpoint*'  # They run no kernels of their own.
done
