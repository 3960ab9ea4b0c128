"""The workers that `TF_CONFIG` names, and this process's place among them."""

import os
from dataclasses import dataclass

import tensorflow as tf

from keyrow._base.escaping import shortened

_WORKER_JOBS = ("chief", "master", "worker")  # In the order of their ranks.
_LAUNCHERS = ("OMPI_COMM_WORLD_SIZE", "RANK_SIZE", "CM_WORKER_SIZE")  # Of RecSDK's jobs.
_EXAMPLE = (
    """TF_CONFIG='{"cluster": {"worker": ["host0:2222", "host1:2222"]}, """
    """"task": {"type": "worker", "index": 0}}'"""
)


@dataclass(frozen=True)
class Cluster:
    addresses: tuple[tuple[str, int], ...]  # Each rank's host and port.
    rank: int

    def shifted(self, offset: int) -> list[tuple[str, int]]:
        """With every port raised by `offset`, or lowered where there is no such port."""
        moved = [
            (host, port + offset if port + offset < 2**16 else port - offset)
            for host, port in self.addresses
        ]
        places = {*moved, *self.addresses}
        if offset and (len(places) < 2 * len(moved) or min(port for _, port in moved) < 1):
            raise ValueError(
                f"[workers] the ports in TF_CONFIG leave no room for a port_offset of {offset}; "
                "call keyrow.tf.init(port_offset=...) with another number on all workers"
            )
        return moved


def configured_cluster() -> Cluster | None:
    """None if this process holds whole tables: it is alone, or the evaluator."""
    if not os.environ.get("TF_CONFIG"):
        for name in _LAUNCHERS:
            if (size := os.environ.get(name, "")).isdecimal() and int(size) > 1:
                raise ValueError(
                    f"[workers] {name} is {size}, but Keyrow finds its workers by TF_CONFIG. Give "
                    f"each one {_EXAMPLE} with its index, or TF_CONFIG='{{}}' to train apart"
                )
        return None
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs, task = resolver.cluster_spec().as_dict(), (resolver.task_type, resolver.task_id)
        tasks = {
            (job, index): _address(address)
            for job in _WORKER_JOBS
            for index, address in enumerate(jobs.get(job, ()))
        }
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            f"[workers] TF_CONFIG is not valid ({shortened(str(error), 200)}). Its form is "
            f"{_EXAMPLE}"
        ) from None
    if task[0] == "ps":
        raise ValueError(
            "[workers] this is a ps task, and the workers hold all rows themselves. Take 'ps' out "
            "of TF_CONFIG, or have this task only run tf.distribute.Server(...).join()"
        )
    if task[0] == "evaluator" or len(tasks) < 2:
        return None
    if task not in list(tasks):
        raise ValueError(
            f"[workers] TF_CONFIG's task, {shortened(repr(task))}, is not among its cluster's "
            f"chief and workers. Its form is {_EXAMPLE}"
        )
    if len(set(tasks.values())) < len(tasks):
        raise ValueError("[workers] two workers in TF_CONFIG have the same address")
    return Cluster(tuple(tasks.values()), list(tasks).index(task))


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.removeprefix("grpc://").rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ValueError(f"{text!r} is not host:port")
    return host, int(port)
