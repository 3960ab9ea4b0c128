"""Opens a run as a fitted estimator."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from keyrow._api.estimators.classes import Classes
from keyrow._api.estimators.classifier import Classifier
from keyrow._api.estimators.errors import naming_arguments
from keyrow._api.estimators.parameters import parameters_in
from keyrow._api.estimators.regressor import Regressor
from keyrow._api.estimators.trained import TrainedModel
from keyrow._api.runs import is_retrieval_run
from keyrow._base.public import public
from keyrow._runs.record import read_record
from keyrow._runs.settings import Place


@public("keyrow")
def open_run(
    path: str | os.PathLike[str], *, device: str = "cpu", tables_on_cpu: bool = False
) -> Any:
    """Any run of `keyrow train` or of an estimator's `save`. It gives a `Classifier`, a
    `Regressor` or a `Recommender`. That of a PyTorch model needs torch. The model is read into
    memory, and the run is not touched again."""
    with naming_arguments():
        if is_retrieval_run(Path(path)):
            return _recommender(Path(path), Place(str(device), tables_on_cpu))
        trained = TrainedModel.open(Path(path), Place(str(device), tables_on_cpu), lambda _: None)
    record = trained.record
    estimator: Classifier | Regressor
    parameters = parameters_in(record) | asdict(trained.place)
    if record.columns.is_regression:
        estimator = Regressor(**parameters)
    else:
        classes = Classes.of(record)
        positive = classes.values.tolist()[1] if record.columns.conventions.classes else None
        estimator = Classifier(positive=positive, threshold=classes.threshold, **parameters)
    estimator._trained = trained
    return estimator


def _recommender(run: Path, place: Place) -> Any:
    from keyrow._api.estimators.recommender import Recommender

    if place != Place():
        raise ValueError(f"device: {run} is a retrieval run, which works on the CPU only")
    recommender = Recommender(seed=read_record(run).settings.seed)
    recommender._open(run)
    return recommender
