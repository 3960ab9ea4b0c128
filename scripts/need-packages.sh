#!/usr/bin/env bash
# Checks for the system packages behind each named need. Installs what is missing when run as root,
# and otherwise prints the command that does.
set -euo pipefail

compiler=${CXX:-c++}
python=${PYTHON:-python3}
missing=()

has_header() { echo "#include <$1>" | "$compiler" -E -x c++ - >/dev/null 2>&1; }
python_runs() { "$python" -c "$1" >/dev/null 2>&1; }

for need in "$@"; do
  case $need in
    compiler) has_header omp.h || missing+=(g++) ;;
    gtest) has_header gtest/gtest.h || missing+=(libgtest-dev) ;;
    fuzzer) compgen -G "/usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-*" >/dev/null || missing+=(libclang-rt-dev) ;;
    namespaces) PATH=$PATH:/usr/sbin:/sbin command -v ip >/dev/null || missing+=(iproute2) ;;
    python)
      python_runs 'import ensurepip, venv' || missing+=(python3-venv)
      python_runs 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' ||
        missing+=(python3-dev)
      ;;
    *) command -v "$need" >/dev/null || missing+=("$need") ;;
  esac
done
[ ${#missing[@]} -gt 0 ] || exit 0

install="apt-get update && apt-get install -y ${missing[*]}"
echo "Missing system packages: ${missing[*]}" >&2
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
  echo "On Debian or Ubuntu, install them with: sudo sh -c '$install'" >&2
  exit 1
fi
echo "Running: $install" >&2
DEBIAN_FRONTEND=noninteractive sh -c "$install"
