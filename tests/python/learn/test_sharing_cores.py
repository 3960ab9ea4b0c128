"""Commands stop OpenMP's spinning while other processes want their cores."""

import os
import threading
import time

import pytest

from keyrow._base import _core
from keyrow._learn import cores
from keyrow._torch.training.learner import TorchLearner

pytestmark = [pytest.mark.cpu_engine, pytest.mark.slow]


@pytest.fixture(autouse=True)
def _two_threads_and_no_settings(monkeypatch):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(_core, "num_threads", lambda: 2)


class Machine:
    """Stands in for the readings: other processes take `taken` of its cores."""

    def __init__(self, monkeypatch, size, taken):
        self.taken, self.readings = taken, 0
        self._last = cores.CoreUsage(size, 0, 0)
        monkeypatch.setattr(cores, "read_cores", self._read)
        monkeypatch.setattr(cores, "_PERIOD", 0.001)

    def _read(self):
        self.readings += 1
        size, others, now = self._last
        self._last = cores.CoreUsage(size, others + self.taken, now + 1)
        return self._last

    def settle(self):
        seen = self.readings
        until(lambda: self.readings > seen + 3)


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("the condition never came true")


def threads():
    return set(os.listdir("/proc/self/task"))


def outnumber_the_cores(earlier):
    """That is what keeps libgomp from spinning. One more thread is the one that watches."""
    return len(threads() - earlier) > len(os.sched_getaffinity(0)) + 1


def test_threads_sleep_just_while_the_cores_are_crowded(monkeypatch):
    machine, earlier = Machine(monkeypatch, size=2, taken=0.1), threads()
    with cores.sharing_cores():
        for _ in range(2):
            machine.settle()
            assert len(threads() - earlier) == 1
            machine.taken = 1
            until(lambda: outnumber_the_cores(earlier))
            machine.taken = 0.1
            until(lambda: len(threads() - earlier) == 1)
        machine.taken = 1
        until(lambda: outnumber_the_cores(earlier))
    until(lambda: threads() <= earlier)


def test_others_may_use_the_cores_that_the_command_leaves(monkeypatch):
    machine, earlier = Machine(monkeypatch, size=8, taken=6), threads()
    with cores.sharing_cores():
        machine.settle()
        assert len(threads() - earlier) == 1
        machine.taken = 6.5
        until(lambda: outnumber_the_cores(earlier))


@pytest.mark.parametrize("setting", [("OMP_WAIT_POLICY", "active"), ("GOMP_SPINCOUNT", "5000")])
def test_a_users_own_setting_is_left_alone(monkeypatch, setting):
    monkeypatch.setenv(*setting)
    earlier = set(threading.enumerate())
    with cores.sharing_cores():
        assert set(threading.enumerate()) <= earlier


def test_a_reading_leaves_out_idle_time_this_process_and_other_cores(monkeypatch, tmp_path):
    def stat(*idle):
        lines = [f"cpu{n} 9 9 9 {ticks} {ticks} 9 9 9 0 0" for n, ticks in enumerate(idle)]
        cores._STAT.write_text("\n".join(["cpu  1 1 1 1 1 1 1 1 0 0", *lines, "ctxt 5"]))

    second = os.sysconf("SC_CLK_TCK")
    monkeypatch.setattr(cores, "_STAT", tmp_path / "stat")
    readings = []
    for now, own, idle in [(100, 7, (0, 0, 0)), (110, 15, (second, 4 * second, 2 * second))]:
        stat(*idle)
        with monkeypatch.context() as patch:
            patch.setattr(os, "sched_getaffinity", lambda _: {0, 2})
            patch.setattr(time, "monotonic", lambda now=now: now)
            patch.setattr(time, "process_time", lambda own=own: own)
            readings.append(cores.read_cores())
    assert readings[1].cores == 2
    assert readings[1].others - readings[0].others == 2 * 10 - (2 + 4) - 8


def test_training_shares_its_cores(keyrow, log, monkeypatch):
    machine, step = Machine(monkeypatch, size=2, taken=0), TorchLearner.step

    def crowded_step(self, number, *batch):
        step(self, number, *batch)
        if number == 1:
            earlier, machine.taken = threads(), 1
            until(lambda: len(threads() - earlier) > len(os.sched_getaffinity(0)))

    monkeypatch.setattr(TorchLearner, "step", crowded_step)
    assert keyrow("train", log, "--model", "dlrm")[0] == 0
    assert machine.taken == 1
