"""Private: a process group's timeout, which torch lets one set but not read.

Buys: sharded tables wait for a lost rank as long as the user's group does, not for half an hour.
Assumes: `_get_backend(device).options._timeout`. Without it, torch's default timeout holds.
Test: `test_a_groups_timeout_is_read`.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist


def timeout_of(group: Any) -> timedelta | None:
    for device in ("cpu", "cuda"):
        with suppress(RuntimeError, AttributeError):
            timeout: timedelta = group._get_backend(torch.device(device)).options._timeout
            return timeout
    return None


def nccl_options(timeout: timedelta) -> Any:
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timeout
    return options
