"""The runner of tests on several processes must notice every way in which a rank can fail."""

import os
import signal

import pytest

from ranks import on_ranks

pytestmark = pytest.mark.cpu_engine


def _ends(rank, size, how):
    if how == "exit":
        os._exit(0)
    if how is not None:
        os.kill(os.getpid(), how)
    return rank


@pytest.mark.parametrize(
    ("how", "killed", "message"),
    [
        (signal.SIGKILL, None, "rank 0 died with status -9"),
        ("exit", None, "rank 0 died with status 0"),
        (signal.SIGUSR1, 0, "rank 0 died with status -10"),
        (None, 0, "rank 0 was to be killed"),
    ],
)
def test_an_end_that_was_not_expected_fails(how, killed, message):
    with pytest.raises(AssertionError, match=message):
        on_ranks(1, _ends, how, **({} if killed is None else {"killed": killed}))
