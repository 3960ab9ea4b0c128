"""What a run keeps beside its weights: its settings, its columns and how far it has come."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keyrow._base.errors import UserError, as_user_error
from keyrow._checkpoint.directory import MANIFEST
from keyrow._checkpoint.loading import read_extra
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions_v1 import conventions_in
from keyrow._runs.settings import Settings

_VERSION = 3


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0
    row: int = 0  # Within the epoch.
    row_in_block: int = 0  # Of those, the ones in a block that has been trained on only in part.
    loss_sum: float = 0  # This and the next field accumulate since the last line of metrics.
    loss_rows: int = 0
    evaluated_step: int = 0
    auc: float | None = None  # At that step.
    metrics_bytes: int = 0
    has_learnt_held_out: bool = False


@dataclass(frozen=True)
class Record:
    """What a run keeps as its checkpoint's `extra`."""

    settings: Settings
    columns: Columns
    data: dict[str, Any]  # A fingerprint of the training rows.
    progress: Progress
    log_dense: bool
    recipe: dict[str, Any] = field(default_factory=dict)  # Countnet's choices that have no flag.
    estimator: dict[str, Any] = field(default_factory=dict)  # What `fit` saw of `X` and `y`.

    def to_json(self) -> dict[str, Any]:
        return {
            "keyrow_run": _VERSION,
            **dataclasses.asdict(self),
            "settings": self.settings.to_json(),
            "columns": dataclasses.asdict(self.columns)
            | {"conventions": self.columns.conventions.to_json()},
        }


def read_record(path: Path) -> Record:
    if not (path / MANIFEST).exists():
        raise UserError(f"{path}: there is no run here; `keyrow train --out` makes one")
    with as_user_error():
        extra = read_extra(path)
    return record_of(extra, path)


def record_of(extra: Any, path: Path) -> Record:
    """From the `extra` of the checkpoint at `path`."""
    if not isinstance(extra, dict) or "keyrow_run" not in extra:
        raise UserError(f"{path}: this checkpoint is not from `keyrow train`; load it with kr.load")
    try:
        if extra["keyrow_run"] > _VERSION:
            raise ValueError(f"version {extra['keyrow_run']}")
        settings = Settings().updated(extra["settings"])
        return Record(
            settings,
            Columns(**extra["columns"] | {"conventions": conventions_in(extra["columns"])}),
            extra["data"],
            Progress(**extra["progress"]),
            extra["log_dense"],
            extra.get("recipe", {}),
            extra.get("estimator", {}),
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path}: is the run of a newer Keyrow ({error}); install that") from None
