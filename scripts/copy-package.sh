#!/usr/bin/env bash
# Puts the Python package, with the module of a CMake build folder, into a virtual environment.
set -euo pipefail
build=$1 python=$2/bin/python

package=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/keyrow
rm -rf "$package"
cp -r python/keyrow "$package"
cp --remove-destination "$build"/bindings/python/_core*.so "$package/_base"
"$python" - "$package" <<'PYTHON'
import sys

from keyrow._base import _core

if not _core.__file__.startswith(sys.argv[1]):
    sys.exit(f"Another Keyrow comes first: {_core.__file__}")
PYTHON
