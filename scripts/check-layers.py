#!/usr/bin/env python3
"""Checks that the C++ includes only what its layer may. Takes the repository's root, by default
the one that holds this script."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of src/ may include itself and those in earlier rows. So cpu and cuda, the two back ends,
# cannot include each other.
LAYERS = [
    ["base"],
    ["math"],
    ["backend"],
    ["cpu", "cuda"],
    ["table"],
    ["checkpoint"],
    ["data"],
    ["shard"],
    ["learn"],
    ["retrieval"],
    ["serve"],
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def problem_of(root: Path, source: Path, header: str) -> str | None:
    places = (source.parent, root / "src", root / "include")
    found = next((path.resolve() for place in places if (path := place / header).is_file()), None)
    if found is None or not found.is_relative_to(root):
        return None
    top, user = source.relative_to(root).parts[:2]
    match found.relative_to(root).parts:
        case ["src", *_] if top != "src":
            return f"{top}/ may use only the public API"
        # A public folder that is named after a layer belongs to it.
        case ["src", used, *_] | ["include", "keyrow", used, _, *_] if top == "src":
            if used != user and LEVELS.get(used, -1) >= LEVELS[user]:
                return f"{user} may not use {used}"
        case [other, *_] if other not in ("include", top):
            return f"{top}/ may not use {other}/"
    return None


def problems_in(root: Path) -> Iterator[str]:
    for top in ("include", "src", "bindings"):
        for source in sorted((root / top).rglob("*")):
            if source.suffix not in (".h", ".cpp", ".cu", ".cuh"):
                continue
            name = source.relative_to(root)
            if top == "src" and name.parts[1] not in LEVELS:
                yield f"{name}: is in no layer; add its folder to LAYERS in {Path(__file__).name}"
                continue
            for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
                include = INCLUDE.match(line)
                if include and (problem := problem_of(root, source, include[1])):
                    yield f"{name}:{number}: includes {include[1]}, but {problem}"


if __name__ == "__main__":
    given = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent
    sys.exit("\n".join(problems_in(given.resolve())) or None)
