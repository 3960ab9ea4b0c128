"""Loads a run's checkpoint into a model: to score, to resume or to warm-start."""

from pathlib import Path

from keyrow._base.errors import Notice, as_user_error
from keyrow._learn.model import Model
from keyrow._runs.record import Record
from keyrow._tables.excess_rows import describe_excess


def restore(run: Path, model: Model, notice: Notice, parent: Record | None = None) -> list[str]:
    """For a warm start, `parent` is the run's record, and the result names the layers that start
    afresh."""
    with as_user_error():
        loaded = model.load(run, parent)
    if loaded.excess_rows:
        notice(f"Because of --max-rows, {describe_excess(loaded.excess_rows)}.")
    return loaded.fresh_layers
