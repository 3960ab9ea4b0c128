"""Retrieval: quality and time beside `implicit`, growth, and a catalog of a million items."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import csv

import keyrow as kr
from bench.job import needs_samples, run_python
from bench.results import Result
from keyrow._base import _core

Keys = npt.NDArray[np.int64]

SEEDS = range(3)
BEST_PUBLISHED = {"gowalla": 0.194, "amazon-cds": 0.176}  # Recall@20 of ChebyCF and of SimpleX.
CATALOG_ITEMS = 1_000_000


def _folder(name: str) -> Path:
    return Path(os.environ["KEYROW_TEST_DATA"], name)


def _beside_implicit(name: str) -> Iterator[Result]:
    """Keyrow's time is that of its whole command. The peer's best run counts."""
    folder = _folder(name)
    train, test = (str(folder / f"{part}.csv.gz") for part in ("train", "test"))
    command = ("-m", "keyrow", "train", train, "--task", "retrieval", "--test", test, "--json")
    ours, theirs = [], []
    for seed in SEEDS:
        finished = run_python(*command, "--seed", str(seed))
        ours.append(json.loads(finished.output) | {"seconds": finished.seconds})
        theirs.append(json.loads(run_python("-m", "bench.retrieval_peer", train, test).output))
    recall, ndcg = (statistics.mean(run[key] for run in ours) for key in ("recall", "ndcg"))
    seconds = statistics.median(run["seconds"] for run in ours)
    peer = min(theirs, key=lambda run: run["fit"] + run["rank"])
    yield Result(
        f"retrieval/{name}",
        "recall@20 over ALS's",
        recall / peer["recall"],
        1.15,
        BEST_PUBLISHED[name] / peer["recall"],
        details=f"recall {recall:.4f} and {peer['recall']:.4f}; NDCG {ndcg:.4f}; popularity's "
        f"recall {ours[0]['popular_recall']:.4f}",
        raw={"Keyrow": ours, "implicit": theirs},
    )
    details = f"{seconds:.1f} s; ALS fits in {peer['fit']:.1f} s and ranks in {peer['rank']:.1f} s"
    ratio = seconds / (peer["fit"] + peer["rank"])
    yield Result(f"retrieval/{name}", "time over ALS's", ratio, 10, 3, False, details=details)


@needs_samples
def gowalla() -> Iterator[Result]:
    return _beside_implicit("gowalla")


@needs_samples
def amazon_cds() -> Iterator[Result]:
    return _beside_implicit("amazon-cds")


def _epoch_and_fit_seconds(users: Keys, items: Keys) -> tuple[float, float]:
    """Of an epoch after the first, and of a whole fit with four."""
    times = [time.perf_counter()]
    model = _core.GraphRank(128, 0)
    model.start(_core.Interactions(users, items, np.empty(0, np.float32), np.empty(0)))
    for _ in range(4):
        model.train_epoch()
        times.append(time.perf_counter())
    model.finish(_core.PairTexts())
    return float(np.median(np.diff(times)[1:])), time.perf_counter() - times[0]


@needs_samples
def growth() -> Iterator[Result]:
    """Ten copies of Gowalla's users. In each, a fifth of the rows have had their items shuffled."""
    folder = _folder("gowalla")
    users, items = (column.to_numpy() for column in csv.read_csv(folder / "train.csv.gz").columns)
    random = np.random.default_rng(0)
    copies = [
        np.where(random.random(len(items)) < 0.2, random.permutation(items), items)
        for _ in range(10)
    ]
    more_users = np.concatenate([10 * users + copy for copy in range(10)])
    small = np.min([_epoch_and_fit_seconds(users, copies[0]) for _ in range(2)], 0)
    large = _epoch_and_fit_seconds(more_users, np.concatenate(copies))
    for what, one, ten in zip(("an epoch", "a fit"), small, large, strict=True):
        details = f"{ten:.2f} and {one:.2f} s"
        yield Result(
            "retrieval/growth", f"time of {what}", ten / one, 13, 10, False, details=details
        )


def _catalog_pairs() -> pa.Table:
    """Items come in groups of 200, and half a million users each have 1 to 40 from one group or
    two. Popularity is skewed within a group and between groups. Every item has a user."""
    random, groups = np.random.default_rng(0), CATALOG_ITEMS // 200
    sizes = (40 ** random.random(500_000)).astype(np.int64)
    liked = (groups * random.random((len(sizes), 2)) ** 2).astype(np.int64)
    liked[:, 1] = np.where(sizes < 4, liked[:, 0], liked[:, 1])
    users = np.arange(len(sizes)).repeat(sizes)
    group = liked[users, (random.random(len(users)) < 0.3).astype(int)]
    items = 200 * group + (200 * random.random(len(users)) ** 3).astype(np.int64)
    rest = np.setdiff1d(np.arange(CATALOG_ITEMS), items)
    rest_users = len(sizes) + np.arange(len(rest)) // 8
    return pa.table({"user": np.append(users, rest_users), "item": np.append(items, rest)})


def _latencies(model: "kr.serving.Model", users: list[int]) -> npt.NDArray[np.float64]:
    times = [time.perf_counter()]
    for user in users:
        model.recommend(user)
        times.append(time.perf_counter())
    return np.diff(times) * 1e3


def catalog() -> Iterator[Result]:
    pairs = _catalog_pairs()
    with tempfile.TemporaryDirectory() as folder:
        run, export = (str(Path(folder, name)) for name in ("run", "export"))
        start = time.perf_counter()
        model = kr.Recommender().fit(pairs)
        fit = time.perf_counter() - start
        users = np.random.default_rng(1).choice(model.users_.to_numpy(), 500).tolist()
        model.save(run)
        del model
        exported = run_python("-m", "keyrow", "export", run, "--out", export, "--json")
        report = json.loads(exported.output)
        indexed, exact = (
            _latencies(kr.serving.Model(export, verify=True, exact=exact), users)
            for exact in (False, True)
        )
    index = report["index"]
    details = (
        f"{len(pairs):,} rows, fitted in {fit:.0f} s, exported in {exported.seconds:.0f} s to "
        f"{report['bytes'] / 1e9:.2f} GB; {index['searching_users']:.0%} of the users need a "
        f"search, which finds {index['search_recall']:.3f} of the nearest"
    )
    yield Result(
        "retrieval/catalog", "the index's recall", index["recall"], None, 0.95, details=details
    )
    details = "; ".join(
        f"{name}: median {np.median(ms):.2f} ms, mean {ms.mean():.2f}, 99th percentile "
        f"{np.percentile(ms, 99):.2f}"
        for name, ms in (("with the index", indexed), ("exact", exact))
    )
    slowest = float(np.percentile(indexed, 99))
    yield Result(
        "retrieval/catalog", "99th percentile, ms", slowest, None, 10, False, details=details
    )


ROWS: dict[str, Callable[[], Iterator[Result]]] = {
    "retrieval/gowalla": gowalla,
    "retrieval/amazon-cds": amazon_cds,
    "retrieval/growth": growth,
    "retrieval/catalog": catalog,
}
