"""A wide and deep Keras model on a Criteo log. The last fifth of the log is tested.

python examples/keras_criteo.py train.txt
"""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import csv, parquet

import keyrow as kr
import keyrow.keras as kk

NUMBERS, CATEGORIES, DIM = 13, 26, 8
COLUMNS = NUMBERS + CATEGORIES


def read_columns(path: Path) -> list[Any]:
    """The label, the numbers and the categories, from Parquet, TSV or CSV, perhaps compressed."""
    if path.suffix == ".parquet":
        return list(parquet.read_table(path).columns)
    with pa.input_stream(path) as stream:
        start = stream.read(4096)
    names = [str(number) for number in range(1 + COLUMNS)]
    table = csv.read_csv(
        path,
        csv.ReadOptions(column_names=names, skip_rows=0 if start[:1].isdigit() else 1),
        csv.ParseOptions(delimiter="\t" if b"\t" in start else ","),
        csv.ConvertOptions(column_types=dict.fromkeys(names[1 + NUMBERS :], pa.string())),
    )
    return list(table.columns)


def read_log(path: Path) -> tuple[dict[str, npt.NDArray[Any]], npt.NDArray[Any]]:
    label, *columns = read_columns(path)
    raw = np.stack([column.cast(pa.float64()).to_numpy() for column in columns[:NUMBERS]], 1)
    numbers = np.nan_to_num(np.sign(raw) * np.log1p(np.abs(raw)))
    buckets = np.where(np.isnan(raw), -99, np.round(2 * numbers)).astype(np.int64)
    keys = np.column_stack([buckets, *map(kr.arrays.hash_keys, columns[NUMBERS:])])
    # All columns share a table, so each gets keys of its own.
    keys ^= kr.arrays.hash_keys([f"column {number}" for number in range(COLUMNS)])
    return {"keys": keys, "numbers": numbers.astype(np.float32)}, label.to_numpy()


def wide_and_deep(numbers_sample: npt.NDArray[Any]) -> keras.Model:
    keys = keras.Input((COLUMNS,), dtype="int64", name="keys")
    numbers = keras.Input((NUMBERS,), name="numbers")
    scaled = keras.layers.Normalization(
        mean=numbers_sample.mean(0), variance=numbers_sample.var(0) + 1e-6
    )(numbers)
    wide = kk.EmbeddingBag(1, mode="sum", init=kr.Constant(0), name="wide")
    vectors = keras.layers.Flatten()(kk.Embedding(DIM, name="deep")(keys))
    hidden = keras.layers.Dense(64, "relu")(keras.layers.concatenate([vectors, scaled]))
    logit = wide(keys) + keras.layers.Dense(1, kernel_initializer="zeros")(hidden)
    model = keras.Model({"keys": keys, "numbers": numbers}, logit)
    model.compile(
        kk.Combined(
            kk.Adagrad(0.05, initial_accumulator_value=1e-4, layers=[wide]),
            kk.Adagrad(0.02, initial_accumulator_value=1e-4),
            keras.optimizers.Adam(0.003),
        ),
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[keras.metrics.AUC(1000, from_logits=True, name="auc")],
    )
    return model


def main(path: Path, seed: int = 0) -> float:
    keras.utils.set_random_seed(seed)
    inputs, labels = read_log(path)
    split = len(labels) * 4 // 5
    train = {name: values[:split] for name, values in inputs.items()}
    test = {name: values[split:] for name, values in inputs.items()}
    model = wide_and_deep(train["numbers"])
    model.fit(train, labels[:split], batch_size=128, verbose=2)
    auc = float(model.evaluate(test, labels[split:], 4096, verbose=0, return_dict=True)["auc"])
    print(f"test AUC {auc:.4f}, with {len(model.get_layer('deep').table):,} keys")
    return auc


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
