"""`init`."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from keyrow._base.arguments import count, real
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._tensorflow.workers.group import configure

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@public("keyrow.tf")
def init(
    path: str | os.PathLike[str] | None = None,
    *,
    timeout: float | None = None,
    host: str | None = None,
    port_offset: int | None = None,
) -> None:
    """Optional. Call it before the first table is made.

    Args:
        path: RecSDK's TOML file. None of its settings applies here, and a warning names them.
        timeout: The seconds that a worker waits for the others, 600 by default.
        host: The address that this worker listens on; by default its host in `TF_CONFIG`.
        port_offset: A worker listens on its port in `TF_CONFIG` plus this, 1234 by default.
    """
    given: dict[str, Any] = {}
    if timeout is not None:
        given["timeout"] = real("init", "timeout", timeout)
        if not 0 < given["timeout"] <= 1e9:
            raise ValueError(f"[init] timeout = {timeout} must lie in (0, 1e9]")
    if host is not None:
        if not isinstance(host, str):
            raise TypeError(f"[init] host must be text, not {host!r}")
        given["host"] = host
    if port_offset is not None:
        given["port_offset"] = count("init", "port_offset", port_offset)
    ignored = [] if path is None else list(_names(_read(os.fsdecode(path))))
    configure(**given)
    if ignored:
        warnings.warn(
            f"[init] Keyrow ignores these settings: {shortened(', '.join(ignored), 1000)}. Its "
            "tables are on the CPU, and TF_CONFIG names its workers",
            stacklevel=2,
        )


def _read(path: str) -> Mapping[str, Any]:
    with open(path, "rb") as file:
        try:
            return tomllib.load(file)
        except ValueError as error:
            raise ValueError(f"[init] {path} is not valid TOML: {error}") from None


def _names(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in settings.items():
        yield from _names(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]
