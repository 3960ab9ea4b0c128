"""A served model against CatBoost: one Criteo record from Python, and a frame of 20,000.

Both learn the first four fifths of the Criteo sample. They score its last rows from raw values.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from bench import job_data
from bench.harness import THREADS, Remote, race
from bench.job import needs_samples
from bench.job_peers import JobData
from bench.results import Result, speed_up

_FRAME_ROWS = 20_000
_RECORDS = 2000

_RESIDENT = """
import json, re, sys
import keyrow as kr
model = kr.serving.Model(sys.argv[1])
for line in sys.stdin:
    model.predict(json.loads(line))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class _Scorer:
    """Times each of a library's ways to take an input, and reports the fastest."""

    def __init__(self, data: JobData) -> None:
        table = pa.concat_tables(map(data.read, ("train", "test"))).select(data.features)
        self.frame = table[-_FRAME_ROWS:].combine_chunks().to_pandas()
        self.records = table[-_RECORDS:].to_pylist()
        assert len(self.frame) == _FRAME_ROWS

    @staticmethod
    def _seconds(predict: Callable[[Any], Any], inputs: list[Any]) -> float:
        time.sleep(0.02)  # The threads of the contender before this one may still spin.
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.25:
            for x in inputs:
                predict(x)
            calls += len(inputs)
        return elapsed / calls


class _Keyrow(_Scorer):
    def __init__(self, data: JobData) -> None:
        import keyrow as kr

        super().__init__(data)
        self._model = kr.serving.Model(data.file("export"))

    def one(self, threads: int) -> float:
        return self._seconds(self._model.predict, self.records)

    def batch(self, threads: int) -> float:
        return self._seconds(self._model.predict, [self.frame])

    def scores(self) -> tuple[Any, Any]:
        return list(map(self._model.predict, self.records)), self._model.predict(self.frame)


class _CatBoost(_Scorer):
    """Its records are lists, which it takes faster than anything with names. It gets its frame both
    as it is and with `category` columns, whose making is not timed."""

    def __init__(self, data: JobData) -> None:
        from catboost import CatBoostClassifier

        super().__init__(data)
        train = data.read("train").to_pandas()
        ids = [name for name in data.features if name not in data.numbers]
        self._model = CatBoostClassifier(
            iterations=300, thread_count=THREADS, allow_writing_files=False, verbose=False
        ).fit(train[data.features], train[data.label], cat_features=ids)
        self._rows = [[np.nan if v is None else v for v in r.values()] for r in self.records]
        self._frames = [self.frame, self.frame.astype(dict.fromkeys(ids, "category"))]

    def _predictor(self, threads: int) -> Callable[[Any], Any]:
        return lambda x: self._model.predict_proba(x, thread_count=threads)

    def one(self, threads: int) -> float:
        return min(self._seconds(self._predictor(count), self._rows) for count in (1, threads))

    def batch(self, threads: int) -> float:
        return min(self._seconds(self._predictor(threads), [frame]) for frame in self._frames)


def _keyrow(*arguments: str) -> str:
    command = [sys.executable, "-m", "keyrow", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _resident_bytes(data: JobData) -> int:
    """The peak of a process that only serves records."""
    records = data.read("test").select(data.features).to_pylist()
    result = subprocess.run(
        [sys.executable, "-c", _RESIDENT, data.file("export")],
        input="\n".join(map(json.dumps, records)),
        capture_output=True,
        text=True,
        check=True,
    )
    return int(result.stdout) * 1024


@needs_samples
def served_model() -> Iterator[Result]:
    data = job_data.SAMPLES["Criteo"]()
    _keyrow("train", data.file("train"), "--no-test", "--out", data.file("run"))
    _keyrow("export", data.file("run"), "--out", data.file("export"))
    lines = _keyrow("predict", *map(data.file, ("run", "train", "test")), "-o", "-").split()[1:]
    with ExitStack() as stack:
        remotes = {
            "Keyrow": stack.enter_context(Remote(_Keyrow, data)),
            "CatBoost": stack.enter_context(Remote(_CatBoost, data, tuned=True)),
        }
        for scores in remotes["Keyrow"]("scores"):
            np.testing.assert_allclose(scores, np.array(lines[-len(scores) :], float), atol=1e-5)
        one, batch = (race(remotes, THREADS, method) for method in ("one", "batch"))
    resident = _resident_bytes(data)
    note = f"Keyrow's process peaks at {resident / 1e6:.0f} MB"
    yield speed_up("serve/one", one, (5, 20), note, resident_bytes=resident)
    yield speed_up("serve/batch", batch, (1.5, 5))


ROWS: dict[str, Callable[[], Iterator[Result]]] = {"serve/one/batch": served_model}
