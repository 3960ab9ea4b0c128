"""One peer's whole job, from files to test scores, as a program of its own.

Usage: python -m bench.job_peers PEER DATA, where DATA is a `JobData` as JSON. It writes the scores
beside the files. Each peer imports only what it needs, since the imports are timed too.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

THREADS = 2


class JobData(NamedTuple):
    """A folder with the files `train` and `test`, and their layout."""

    folder: str
    names: list[str]
    label: str
    numbers: list[str]  # The other columns are ids.
    positive: str | None = "1"  # `None` in a regression.
    separator: str = ","
    has_header: bool = True

    @property
    def features(self) -> list[str]:
        return [name for name in self.names if name != self.label]

    def file(self, name: str) -> str:
        return str(Path(self.folder, name))

    def read(self, part: str) -> Any:
        """An Arrow table. Numbers are floats, and so is the label: 0 or 1, or a regression's."""
        from pyarrow import compute, csv

        types = {name: "float64" if name in self.numbers else "string" for name in self.names}
        table = csv.read_csv(
            self.file(part),
            csv.ReadOptions(column_names=self.names, skip_rows=self.has_header),
            csv.ParseOptions(delimiter=self.separator),
            csv.ConvertOptions(column_types=types),
        )
        labels = table[self.label]
        if self.positive is not None:
            labels = compute.equal(labels, self.positive)
        return table.set_column(self.names.index(self.label), self.label, labels.cast("float64"))


def vowpal_wabbit(data: JobData) -> None:
    """It reads files in its own format, on a second thread."""
    from vowpalwabbit import Workspace

    loss, rate = ("squared", "0.5") if data.positive is None else ("logistic", "0.1")
    train, test, model = map(data.file, ("train.vw", "test.vw", "model.vw"))
    for arguments in (
        ["-d", train, "-b", "24", "-l", rate, "-f", model, "--predict_only_model"],
        ["-d", test, "-t", "-i", model, "-p", data.file("scores")],
    ):
        Workspace(arg_list=[*arguments, "--loss_function", loss, "--quiet"]).finish()


def lightgbm(data: JobData) -> None:
    """Its own reader takes no text ids, so pyarrow reads the files and numbers the ids."""
    # It would import these if they are installed, though it needs none of them here.
    sys.modules.update(dict.fromkeys(("matplotlib", "polars", "sklearn")))  # type: ignore[arg-type]
    import lightgbm
    import numpy as np
    import pyarrow as pa

    pa.set_cpu_count(THREADS)
    train, test = data.read("train"), data.read("test")
    both = pa.concat_tables([train, test])
    matrix = np.empty((len(both), len(data.features)), np.float32, order="F")
    for i, name in enumerate(data.features):
        column = both[name].combine_chunks()
        values = column if name in data.numbers else column.dictionary_encode().indices
        matrix[:, i] = values.to_numpy(zero_copy_only=False)
    rows = lightgbm.Dataset(
        matrix[: len(train)],
        train[data.label].to_numpy(),
        categorical_feature=[i for i, n in enumerate(data.features) if n not in data.numbers],
    )
    objective = "regression" if data.positive is None else "binary"
    model = lightgbm.train({"objective": objective, "num_threads": THREADS, "verbose": -1}, rows)
    scores = model.predict(matrix[len(train) :], num_threads=THREADS)
    np.asarray(scores).tofile(data.file("scores"), "\n")


def catboost(data: JobData) -> None:
    """With its own reader. Of two labels, it takes the later in the alphabet as the positive."""
    from catboost import CatBoost, Pool

    roles = {data.label: "Label"} | dict.fromkeys(data.numbers, "Num")
    Path(description := data.file("columns.cd")).write_text(
        "".join(f"{i}\t{roles.get(name, 'Categ')}\n" for i, name in enumerate(data.names))
    )
    train, test = (
        Pool(
            data.file(name),
            column_description=description,
            delimiter=data.separator,
            has_header=data.has_header,
            thread_count=THREADS,
        )
        for name in ("train", "test")
    )
    loss = "RMSE" if data.positive is None else "Logloss"
    options = {"iterations": 300, "thread_count": THREADS, "allow_writing_files": False}
    model = CatBoost({"loss_function": loss, **options}).fit(train, verbose=False)
    model.predict(test, thread_count=THREADS).tofile(data.file("scores"), "\n")


PEERS: dict[str, Callable[[JobData], None]] = {
    "Vowpal Wabbit": vowpal_wabbit,
    "LightGBM": lightgbm,
    "CatBoost": catboost,
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](JobData(*json.loads(sys.argv[2])))
