"""Chooses the back end that trains or scores a run."""

from pathlib import Path

from keyrow._base.errors import Notice
from keyrow._learn.model import Backend, Model
from keyrow._learn.restore import restore
from keyrow._runs.record import Record, read_record
from keyrow._runs.settings import Place


def backend_at(place: Place) -> Backend:
    from keyrow._torch.training.backend import TorchBackend

    return TorchBackend(place)


def open_model(run: Path, place: Place, notice: Notice) -> tuple[Model, Record]:
    """A run's trained model, for scoring."""
    record = read_record(run)
    model = backend_at(place).model(record)
    restore(run, model, notice)
    return model, record
