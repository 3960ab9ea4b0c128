"""Validates a feature spec."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened

_KINDS = {"numerical": "f", "categorical": "iu", "label": "biuf"}
_TORCH_NAMES = {"float": "float32", "int": "int32", "long": "int64"}


def quoted(value: object) -> str:
    """Formats a value for a message. A collection shows only its type, since YAML aliases can make
    it endless."""
    if isinstance(value, Mapping | list | set | tuple):
        return f"a {type(value).__name__}"
    return shortened(repr(value))


def dtype_of(name: str, feature: Mapping[str, Any] | None) -> np.dtype[Any]:
    if not isinstance(given := (feature or {}).get("dtype"), str):
        raise UserError(f"feature_spec: {quoted(name)} needs a dtype, such as int32 or float16")
    text = given.removeprefix("np.").removeprefix("numpy.").removesuffix("_")
    if text.startswith("torch."):
        text = _TORCH_NAMES.get(text := text.removeprefix("torch."), text)
    with suppress(TypeError, ValueError, SyntaxError):
        dtype: np.dtype[Any] = np.dtype(text)
        if dtype.byteorder != ">" and dtype.kind in "biuf" and dtype.itemsize <= 8:
            return dtype
    raise UserError(
        f"feature_spec: {quoted(name)} has dtype {quoted(given)}, which is no little-endian "
        "number type"
    )


def validate(features: Any, sources: Any, channels: Any) -> None:
    for section, value in (
        ("feature_spec", features),
        ("source_spec", sources),
        ("channel_spec", channels),
    ):
        if not isinstance(value, Mapping) or not value:
            raise UserError(f"{section} must map names to values, and have some")
    if unknown := [name for name in channels if name not in _KINDS]:
        raise UserError(
            f"channel_spec: {quoted(unknown[0])} is none of numerical, categorical and label"
        )
    named = {
        channel: _names(f"channel_spec: {channel}", channels.get(channel) or [])
        for channel in _KINDS
    }
    if len(named["label"]) != 1:
        raise UserError(f"channel_spec: label must list one feature, not {len(named['label'])}")
    channel_of = {name: channel for channel, names in named.items() for name in names}
    _check_once("channel_spec", [name for names in named.values() for name in names])
    for name in channel_of:
        if name not in features or not isinstance(features[name], Mapping | None):
            raise UserError(
                f"feature_spec does not describe {quoted(name)}, which channel_spec lists"
            )
    for name in named["categorical"]:
        size = (features[name] or {}).get("cardinality")
        if size != "auto" and not (
            isinstance(size, int | str) and str(size).isdecimal() and 0 < int(size) < 2**63
        ):
            raise UserError(
                f"feature_spec: the cardinality of {quoted(name)} must be a positive integer "
                f"or auto, not {quoted(size)}"
            )

    for mapping, chunks in sources.items():
        if not isinstance(mapping, str) or not isinstance(chunks, list):
            raise UserError(f"source_spec: {quoted(mapping)} must be a name with a list of chunks")
        for number, chunk in enumerate(chunks, 1):
            _check_chunk(
                f"source_spec: chunk {number} of {quoted(mapping)}",
                chunk,
                features,
                named,
                channel_of,
            )
        held = [name for chunk in chunks for name in chunk["features"]]
        _check_once(f"source_spec: {quoted(mapping)}", held)
        if missing := channel_of.keys() - set(held):
            raise UserError(
                f"source_spec: no chunk of {quoted(mapping)} holds {quoted(min(missing))}"
            )


def _check_chunk(
    where: str, chunk: Any, features: Any, named: dict[str, list[str]], channel_of: dict[str, str]
) -> None:
    if not isinstance(chunk, Mapping) or chunk.get("type") not in ("split_binary", "csv"):
        raise UserError(f"{where} must have the type split_binary or csv")
    names, files = (_names(f"{where}: {key}", chunk.get(key)) for key in ("features", "files"))
    if unknown := [name for name in names if name not in features]:
        raise UserError(f"{where} holds {quoted(unknown[0])}, which feature_spec does not describe")
    if not names:
        return
    if not files or (chunk["type"] == "split_binary" and len(files) > 1) or "\0" in "".join(files):
        raise UserError(
            f"{where} must name {'a file' if chunk['type'] == 'csv' else 'exactly one file'}"
        )
    if chunk["type"] == "csv" or channel_of.keys().isdisjoint(names):
        return
    if names != named["numerical"] and (len(names) > 1 or channel_of[names[0]] == "numerical"):
        raise UserError(
            f"{where} must hold the label, one categorical feature, or all numerical ones in the "
            "order of their channel"
        )
    dtypes = {dtype_of(name, features[name]) for name in names}
    if len(dtypes) > 1 or next(iter(dtypes)).kind not in _KINDS[channel_of[names[0]]]:
        raise UserError(
            f"{where}: {channel_of[names[0]]} features cannot be "
            f"{' and '.join(sorted(map(str, dtypes)))}"
        )


def _names(where: str, value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise UserError(f"{where} must be a list of names; put quotes around any that is a number")
    return value


def _check_once(where: str, names: list[str]) -> None:
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise UserError(f"{where} has {quoted(name)} more than once")
