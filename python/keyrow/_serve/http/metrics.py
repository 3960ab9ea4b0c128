"""Prometheus metrics, in memory that the workers share.

Each process writes only its own record, without a lock, and a scrape adds them up. The client
library's own mode for several processes would take a lock for each count, and leave files behind.
"""

import hashlib
import mmap
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
PREDICT, INFER, OTHER, RECOMMEND, SIMILAR = range(5)

_ROUTES = ("predict", "infer", "other", "recommend", "similar")
_STATUSES = 600
_BOUNDS = tuple(float(f"{lead}e{power}") for power in range(-5, 1) for lead in (1, 2.5, 5))[2:]
_MAX_COLUMNS = 1 << 15  # Several models' worth. Pages that are not written cost nothing.

_WORKER = np.dtype(
    [
        ("requests", np.uint64, (len(_ROUTES), _STATUSES)),
        ("latencies", np.uint64, (len(_ROUTES), len(_BOUNDS) + 1)),
        ("seconds", np.float64, len(_ROUTES)),
        ("rows", np.uint64, len(_ROUTES)),
        ("version", "S64"),
        ("damaged_version", "S64"),
        ("column_count", np.uint64),
        ("column_hashes", np.uint64, _MAX_COLUMNS),
        ("ids", np.uint64, (_MAX_COLUMNS, 2)),  # All, and the unknown ones.
    ]
)
_REFRESHES = np.dtype([(name, np.uint64) for name in ("switches", "failures", "is_failing")])


def _shared(kind: np.dtype[np.void], count: int) -> npt.NDArray[np.void]:
    return np.frombuffer(mmap.mmap(-1, kind.itemsize * count), kind)


def _hash_of(column: str) -> int:
    return int.from_bytes(hashlib.blake2b(column.encode(), digest_size=8).digest(), "little")


class WorkerMetrics:
    """One worker's record. A worker that takes the place of another goes on with its counts."""

    def __init__(self, record: np.void) -> None:
        self._record = record
        # A memoryview's items are several times quicker than an array's.
        self._requests, self._latencies, self._seconds, self._rows = (
            record[name].reshape(-1).data for name in ("requests", "latencies", "seconds", "rows")
        )
        self._columns: Sequence[str] = ()

    def count(self, route: int, status: int, seconds: float, rows: int) -> None:
        self._requests[route * _STATUSES + status] += 1
        self._latencies[route * (len(_BOUNDS) + 1) + bisect_left(_BOUNDS, seconds)] += 1
        self._seconds[route] += seconds
        self._rows[route] += rows

    def switch(self, version: str, columns: Sequence[str]) -> npt.NDArray[np.uint64]:
        """Notes the export that is served, and returns where to add its columns' ids."""
        record, end = self._record, int(self._record["column_count"])
        if columns != self._columns:
            start = end if end + len(columns) <= _MAX_COLUMNS else 0
            end, self._columns = start + len(columns), columns
            record["ids"][start:end] = 0
            record["column_hashes"][start:end] = [_hash_of(column) for column in columns]
            record["column_count"] = end
        record["version"], record["damaged_version"] = version.encode(), b""
        totals: npt.NDArray[np.uint64] = record["ids"][end - len(columns) : end].reshape(-1)
        return totals

    def set_damaged(self, version: str, is_damaged: bool) -> None:
        self._record["damaged_version"] = version.encode() if is_damaged else b""


class Metrics:
    """Make it before forking the workers."""

    def __init__(self, workers: int) -> None:
        self._workers = _shared(_WORKER, workers)
        self._refreshes = _shared(_REFRESHES, 1)

    def of_worker(self, index: int) -> WorkerMetrics:
        return WorkerMetrics(self._workers[index])

    def count_switch(self) -> None:
        self._refreshes["switches"] += 1

    def count_failure(self) -> None:
        self._refreshes["failures"] += 1

    def set_failing(self, is_failing: bool) -> None:
        self._refreshes["is_failing"] = is_failing

    def is_ready(self) -> bool:
        damaged = self._workers["damaged_version"]
        return not ((damaged != b"") & (damaged == self._workers["version"])).any()

    def text(self, id_columns: Sequence[str]) -> bytes:
        registry = CollectorRegistry()
        registry.register(_Scrape([*self._traffic(), *self._export(), *self._ids(id_columns)]))
        return generate_latest(registry)

    def _traffic(self) -> Iterator[Metric]:
        requests, latencies, seconds, rows = (
            self._workers[name].sum(0) for name in ("requests", "latencies", "seconds", "rows")
        )
        answered = CounterMetricFamily("keyrow_requests", "Replies.", labels=["route", "code"])
        errors = CounterMetricFamily("keyrow_errors", "Replies of 400 or more.", labels=["route"])
        durations = HistogramMetricFamily(
            "keyrow_request_duration_seconds",
            "From a request's head to its reply.",
            labels=["route"],
        )
        for route, name in enumerate(_ROUTES):
            for status in sorted({200, *requests[route].nonzero()[0]}):
                answered.add_metric([name, str(status)], requests[route, status])
            errors.add_metric([name], requests[route, 400:].sum())
            buckets = zip([*map(str, _BOUNDS), "+Inf"], latencies[route].cumsum(), strict=True)
            durations.add_metric([name], list(buckets), seconds[route])
        yield from (answered, errors, durations)
        yield CounterMetricFamily("keyrow_rows", "Rows that were scored.", rows.sum())

    def _export(self) -> Iterator[Metric]:
        switches, failures, is_failing = self._refreshes[0].item()
        versions = GaugeMetricFamily(
            "keyrow_export_version", "Workers that serve this export.", labels=["version"]
        )
        for version, workers in Counter(filter(None, self._workers["version"].tolist())).items():
            versions.add_metric([version.decode()], workers)
        yield versions
        yield CounterMetricFamily("keyrow_refreshes", "Switches to a new export.", switches)
        yield CounterMetricFamily("keyrow_refresh_failures", "Exports that were refused.", failures)
        yield GaugeMetricFamily(
            "keyrow_refresh_failing", "1 while the directory's export is refused.", is_failing
        )
        yield GaugeMetricFamily("keyrow_ready", "0 if the model is damaged.", int(self.is_ready()))

    def _ids(self, columns: Sequence[str]) -> Iterator[Metric]:
        totals = {_hash_of(column): [0, 0] for column in columns}
        for worker in self._workers:
            count = int(worker["column_count"])
            hashes, counts = worker["column_hashes"][:count], worker["ids"][:count]
            for column, (ids, unknown) in zip(hashes.tolist(), counts.tolist(), strict=True):
                if total := totals.get(column):
                    total[0] += ids
                    total[1] += unknown
        looked_up = CounterMetricFamily("keyrow_ids", "Ids that were looked up.", labels=["column"])
        missed = CounterMetricFamily("keyrow_unknown_ids", "Ids without a row.", labels=["column"])
        shares = GaugeMetricFamily(
            "keyrow_unknown_id_share", "Their share since the server started.", labels=["column"]
        )
        for name, (ids, unknown) in zip(columns, totals.values(), strict=True):
            looked_up.add_metric([name], ids)
            missed.add_metric([name], unknown)
            shares.add_metric([name], unknown / max(ids, 1))
        yield from (looked_up, missed, shares)


class _Scrape(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families
