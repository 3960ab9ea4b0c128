"""Reads YAML as `yaml.safe_load` does, several times faster where PyYAML has libyaml."""

from typing import Any

import yaml
from yaml.composer import Composer


def read_yaml(text: str | bytes) -> Any:
    if not yaml.__with_libyaml__:
        return yaml.safe_load(text)

    # With libyaml's own composer, deep nesting would overflow the stack.
    class Loader(Composer, yaml.CSafeLoader):
        def __init__(self, stream: str | bytes) -> None:
            yaml.CSafeLoader.__init__(self, stream)
            Composer.__init__(self)

    return yaml.load(text, Loader)
