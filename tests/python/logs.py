"""Small logs for the tests of reading."""

import csv
import random

import keyrow as kr


def write_log(path, columns, encoding="utf-8", header=True, **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, lineterminator="\n", **dialect).writerows([columns] * header + [*rows])
    return path


def drawn(rows, seed=0, **makers):
    """Columns whose cells each maker draws, beside a label that depends on none of them."""
    draw = random.Random(seed)
    makers = {"click": lambda draw: draw.choice("01"), **makers}
    return {name: [make(draw) for _ in range(rows)] for name, make in makers.items()}


def planted(rows, seed=0, users=40):
    """Even users click four times as often as odd ones."""
    draw = random.Random(seed)
    ids = [draw.randrange(users) for _ in range(rows)]
    return {
        "click": [int(draw.random() < (0.2 if user % 2 else 0.8)) for user in ids],
        "user": [f"u{user}" for user in ids],
        "price": [round(draw.random() * 20, 2) for _ in ids],
    }


def read(path, **options):
    """Each column's cells as the log reads them: labels, numbers, or lists of keys."""
    log = kr.data.ClickLog(path, 10**6, log_dense=False, **options)
    [batch] = log
    cells = {"label": batch.labels.tolist()}
    if log.columns.dense:
        cells |= zip(log.columns.dense, batch.dense_features.T.tolist(), strict=True)
    for name, bags in batch.sparse_features.to_dict().items():
        cells[name] = [bag.tolist() for bag in bags.to_dense()]
    return cells


def keys(*bags):
    return [kr.hash_keys(list(map(str, bag))).tolist() for bag in bags]


def single_keys(ids):
    return keys(*([own] for own in ids))
