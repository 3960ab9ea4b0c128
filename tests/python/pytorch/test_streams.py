"""The engine asks for the current CUDA stream through DLPack's exchange API."""

import ctypes
import re

import pytest
import torch

import keyrow as kr
from helpers import run_python
from keyrow._base import _core

# A made-up framework must not take torch's place where there are real streams.
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")

Getter = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)
NAME = b"dlpack_exchange_api"
CUDA = 2


class ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("older", ctypes.c_void_p),
        ("tensor_functions", ctypes.c_void_p * 4),
        ("current_work_stream", Getter),
    )


def follow(getter, index=0, major=1, older=None):
    api = ExchangeApi((major, 3), older and ctypes.addressof(older), current_work_stream=getter)
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(api), NAME, None)
    _core.follow_streams(capsule, index)


@pytest.fixture
def recording_getter():
    """A getter that leaves the default stream, and the calls that it has had."""
    calls = []
    getter = Getter(lambda kind, index, stream: calls.append((kind, index)) or 0)
    yield getter, calls
    # The engine keeps the last getter for good. This one stays valid, and also just returns 0.
    follow(Getter(("sched_yield", ctypes.CDLL(None))))


@pytest.mark.cpu_engine
@pytest.mark.skipif(torch.version.cuda is None, reason="this torch has no CUDA")
def test_torchs_getter_is_where_the_engine_looks_for_it():
    """Without a GPU, reaching CUDA is as far as it gets. It takes a new process, since torch's
    compiler puts a stand-in in CUDA's place."""
    code = """
        import pytest, torch
        from keyrow._base import _core

        with pytest.raises(RuntimeError) as caught:
            _core.follow_streams(torch.Tensor.__dlpack_c_exchange_api__, 0)
        print(str(caught.value).splitlines()[0])
    """
    assert re.search("CUDA|NVIDIA", run_python(code))


def test_only_version_1_of_the_api_is_used(recording_getter):
    getter, calls = recording_getter
    with pytest.raises(RuntimeError, match="through DLPack 1"):
        follow(getter, major=2)
    with pytest.raises(RuntimeError, match="through DLPack 1"):
        follow(Getter())
    with pytest.raises(ValueError, match="PyCapsule"):
        _core.follow_streams(object(), 0)
    assert calls == []
    follow(Getter(), index=1, major=2, older=ExchangeApi((1, 3), current_work_stream=getter))
    assert calls == [(CUDA, 1)]


def test_each_call_on_a_gpu_asks_for_the_stream(pytestconfig, recording_getter):
    if pytestconfig.getoption("engine") is None:
        pytest.skip("needs the harness as --engine")
    getter, calls = recording_getter
    bag = kr.nn.EmbeddingBag(4)
    follow(getter)
    for _ in range(2):
        calls.clear()
        bag(torch.tensor([[1, 2]]))
        assert set(calls) == {(CUDA, 0)}
