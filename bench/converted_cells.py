"""Runs a `keyrow` command, and notes in a folder how many cells this rank has converted.

Usage: python -m bench.converted_cells FOLDER COMMAND...
"""

import os
import sys
from pathlib import Path

from keyrow._base import _core
from keyrow._cli import main

if __name__ == "__main__":
    note = Path(sys.argv.pop(1), os.environ.get("RANK", "0"))
    try:
        main()
    finally:
        note.write_text(str(_core.converted_cells()))
