"""NVIDIA DLRM's `feature_spec.yaml`."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keyrow._base.errors import UserError, as_user_error
from keyrow._base.escaping import shortened
from keyrow._base.files import replacing
from keyrow._base.public import public
from keyrow._readers.binary.validation import dtype_of, quoted, validate

SPEC_NAME = "feature_spec.yaml"


@public("keyrow.data")
class FeatureSpec:
    """Describes a data set's features and files. Making one validates it, but opens no data file.

    Each of the four sections is an attribute. Files are relative to `base_directory`.
    """

    def __init__(
        self,
        feature_spec: Mapping[str, Any],
        source_spec: Mapping[str, Any],
        channel_spec: Mapping[str, Any],
        metadata: Any = None,
        base_directory: str | os.PathLike[str] = ".",
    ) -> None:
        self.feature_spec, self.source_spec, self.channel_spec = (
            feature_spec,
            source_spec,
            channel_spec,
        )
        self.metadata = {} if metadata is None else metadata
        self.base_directory = Path(base_directory).absolute()
        validate(feature_spec, source_spec, channel_spec)

    @classmethod
    def from_dict(
        cls, source_dict: Mapping[str, Any], base_directory: str | os.PathLike[str] = "."
    ) -> "FeatureSpec":
        sections = ("feature_spec", "source_spec", "channel_spec")
        for section in sections:
            if not isinstance(source_dict, Mapping) or section not in source_dict:
                raise UserError(f"there is no section {section}")
        features, sources, channels = (source_dict[section] for section in sections)
        return cls(features, sources, channels, source_dict.get("metadata"), base_directory)

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> "FeatureSpec":
        """`path` is the file, or the directory that has a `feature_spec.yaml`."""
        import yaml

        from keyrow._readers.binary.bounded_yaml import MAX_BYTES, read_yaml

        path = Path(path) / SPEC_NAME if Path(path).is_dir() else Path(path)
        with as_user_error(), path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        try:
            if len(text) > MAX_BYTES:
                raise UserError("is larger than 16 MB, which is the limit")
            return cls.from_dict(read_yaml(text), path.parent)
        except yaml.YAMLError as error:
            cause = shortened(" ".join(str(error).split()), 300)
            raise UserError(f"{path}: is not YAML: {cause}") from None
        except ValueError as error:
            raise UserError(f"{path}: {shortened(str(error), 400)}") from None

    @classmethod
    def default(
        cls,
        numerical: Sequence[str],
        categorical: Mapping[str, int],
        label: str = "label",
        mappings: Sequence[str] = ("train", "test"),
        base_directory: str | os.PathLike[str] = ".",
    ) -> "FeatureSpec":
        """The default layout of split-binary files. `categorical` gives each cardinality."""
        features: dict[str, Any] = {name: {"dtype": "float16"} for name in numerical}
        for name, size in categorical.items():
            dtype = next((t for t in ("int8", "int16", "int32") if size < np.iinfo(t).max), "int64")
            features[name] = {"dtype": dtype, "cardinality": size}
        features[label] = {"dtype": "bool"}
        files = {"numerical.bin": list(numerical), "label.bin": [label]}
        files |= {f"cat_{i}.bin": [name] for i, name in enumerate(categorical)}
        sources = {
            mapping: [
                {
                    "type": "split_binary",
                    "features": list(names),
                    "files": [f"{_folder(mapping, m)}/{file}"],
                }
                for file, names in files.items()
                if names
            ]
            for m, mapping in enumerate(mappings)
        }
        channels = {
            "numerical": list(numerical),
            "categorical": list(categorical),
            "label": [label],
        }
        return cls(features, sources, channels, None, base_directory)

    def to_dict(self) -> dict[str, Any]:
        names = ("feature_spec", "source_spec", "channel_spec", "metadata")
        return copy.deepcopy({name: getattr(self, name) for name in names})

    def to_yaml(self, path: str | os.PathLike[str] | None = None) -> None:
        """Writes the spec, by default to `feature_spec.yaml` in the base directory. The paths of
        its data files are not adjusted."""
        import yaml

        text = yaml.safe_dump(self.to_dict(), sort_keys=False, allow_unicode=True)
        with replacing(self.base_directory / SPEC_NAME if path is None else Path(path)) as file:
            file.write(text.encode())

    def get_numerical_feature_names(self) -> list[str]:
        return list(self.channel_spec.get("numerical") or [])

    def get_number_of_numerical_features(self) -> int:
        return len(self.get_numerical_feature_names())

    def get_categorical_feature_names(self) -> list[str]:
        return list(self.channel_spec.get("categorical") or [])

    def get_categorical_sizes(self) -> list[int]:
        sizes = {
            name: self.feature_spec[name]["cardinality"]
            for name in self.get_categorical_feature_names()
        }
        for name in (name for name, size in sizes.items() if size == "auto"):
            raise UserError(
                f"the cardinality of {quoted(name)} is auto; `keyrow convert` works it out"
            )
        return list(map(int, sizes.values()))

    def cat_positions_to_names(self, positions: Sequence[int]) -> list[str]:
        names = self.get_categorical_feature_names()
        return [names[position] for position in positions]

    def _chunks(self, mapping: str) -> list[dict[str, Any]]:
        if mapping not in self.source_spec:
            raise UserError(
                f"{self.base_directory}: the spec has no mapping {mapping!r}, only "
                f"{shortened(repr(list(self.source_spec)), 200)}"
            )
        return list(self.source_spec[mapping])

    def _dtype(self, name: str) -> np.dtype[Any]:
        return dtype_of(name, self.feature_spec[name])


def is_spec(path: Path) -> bool:
    return os.path.isfile(path / SPEC_NAME) or path.suffix.lower() in (".yaml", ".yml")


def find_feature_spec(paths: list[Path]) -> FeatureSpec | None:
    """The feature spec if `paths` names a split-binary data set, or `None` for logs."""
    if not (specs := [path for path in paths if is_spec(path)]):
        return None
    if len(paths) > 1:
        raise UserError(f"{specs[0]}: a split-binary data set must be named on its own")
    return FeatureSpec.from_yaml(specs[0])


def _folder(mapping: str, number: int) -> str:
    return mapping if mapping.isidentifier() and len(mapping) < 60 else f"mapping-{number}"
