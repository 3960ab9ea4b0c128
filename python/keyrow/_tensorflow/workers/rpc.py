"""Carries the requests of include/keyrow/shard/worker.h over TensorFlow's RPC ops.

TensorFlow's collectives run only in a session that is attached to a `tf.distribute.Server`, which
listens on all addresses and runs any graph that it is sent. Its RPC ops run in any session and
eagerly. Their server listens on one address, and runs only the function that is registered here.
"""

import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.distribute.experimental.rpc.kernels import gen_rpc_ops as rpc

from keyrow._tensorflow import ops

_METHOD = "keyrow"
_CLIENTS = ("keyrow", "clients")  # A graph collection. One whose key is no string is not exported.
_TEXT = tf.TensorSpec([], tf.string)
_ROUNDS = tf.TensorSpec([None, None], tf.string)
_MILLISECONDS = tf.TensorSpec([], tf.int64)


def serve(host: str, port: int, rank: int) -> tuple[Any, Any]:
    """The ops that start and stop the server. The second must run before their session is closed,
    since that frees the function which the server may be running."""
    # TensorFlow would crash at an address that it cannot bind, and share a port that is taken.
    family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    socket.create_server(address, family=family).close()
    server = rpc.rpc_server(f"{host}:{port}")
    answer = _traced(partial(_answer, rank), _TEXT)
    registered = rpc.rpc_server_register(server, _METHOD, [], f=answer, output_specs="")
    with tf.control_dependencies([registered]):
        start = rpc.rpc_server_start(server)
    return start, tf.raw_ops.DestroyResourceOp(resource=server)


class Peers:
    """The other workers. Requests, answers and parts are string matrices, a column for each rank.
    A call that fails, or has no answer within `deadline` seconds, ends the job."""

    def __init__(self, addresses: Sequence[str], rank: int) -> None:
        self._addresses, self._rank = addresses, rank
        self._others = [r for r in range(len(addresses)) if r != rank]
        self._eager_clients: list[Any] = []
        clients = [tf.TensorSpec([], tf.resource)] * len(self._others)
        self._send = _traced(self._send_rounds, _ROUNDS, _MILLISECONDS, *clients)
        self._exchange = _traced(
            self._post_and_wait, _TEXT, _TEXT, _ROUNDS, _MILLISECONDS, *clients
        )

    def send(self, requests: Any, deadline: Any) -> Any:
        return self._send(requests, _milliseconds(deadline), *self.clients())

    def exchange(self, channel: Any, activity: Any, parts: Any, deadline: Any) -> Any:
        """Gives column `r` of `parts` to rank `r`, and returns a column from each."""
        channel, activity = tf.convert_to_tensor(channel), tf.convert_to_tensor(activity)
        return self._exchange(channel, activity, parts, _milliseconds(deadline), *self.clients())

    def clients(self) -> list[Any]:
        """The handles that every call takes."""
        return self._clients()[0]

    def initializers(self) -> list[Any]:
        """What a session of the default graph must run before it sends."""
        return self._clients()[1]

    def _clients(self) -> tuple[list[Any], list[Any]]:
        """Their handles, and the ops that make them. A function's calls all take these resources,
        and so run in the order of its code."""
        with tf.init_scope(), tf.device(None), tf.device("CPU:0"):
            if tf.executing_eagerly():
                self._eager_clients = self._eager_clients or list(map(self._client, self._others))
                return self._eager_clients, []
            made = tf.compat.v1.get_collection_ref(_CLIENTS)
            if not made:
                handles, initializers = zip(*map(self._session_client, self._others), strict=True)
                made += [list(handles), list(initializers)]
            return made[0], made[1]

    def _client(self, rank: int) -> Any:
        return rpc.rpc_client(self._addresses[rank], 0, shared_name=f"keyrow_{rank}")[0]

    def _session_client(self, rank: int) -> tuple[Any, Any]:
        """Each run of `RpcClient` replaces the client, so a variable holds its handle."""
        variable = tf.raw_ops.VarHandleOp(
            dtype=tf.resource, shape=[], shared_name=f"keyrow_client_{rank}"
        )
        initializer = tf.raw_ops.AssignVariableOp(resource=variable, value=self._client(rank))
        exists = tf.raw_ops.VarIsInitializedOp(resource=variable)
        advice = "[workers] first call session.run(keyrow.tf.get_init_hashtable_op())"
        with tf.control_dependencies([tf.raw_ops.Assert(condition=exists, data=[advice])]):
            return tf.raw_ops.ReadVariableOp(resource=variable, dtype=tf.resource), initializer

    def _call(self, rank: int, client: Any, request: Any, deadline: Any) -> Any:
        future, deleter = rpc.rpc_call(client, _METHOD, [request], deadline)
        code, message = rpc.rpc_check_status(future)

        def fail() -> Any:
            # Not with the call's own code: a MonitoredSession retries an Unavailable for ever.
            cause = tf.strings.regex_replace(message, r"(?s)\n.*|\{\{.*?\}\} *", "")
            lost = (
                f"worker {self._rank} has lost worker {rank} at {self._addresses[rank]}, which has "
                "died, has failed or did not answer in time: "
            )
            return ops.raw.keyrow_fail_job(lost + cause, rank=self._rank)

        answer = tf.cond(tf.equal(code, 0), lambda: rpc.rpc_get_value(future, [tf.string])[0], fail)
        with tf.control_dependencies([answer]):
            rpc.delete_rpc_future_resource(future, deleter)
        return answer

    def _send_round(self, requests: Any, deadline: Any, clients: Sequence[Any]) -> Any:
        calls: list[Callable[[Any], Any]] = [
            partial(self._call, rank, client, deadline=deadline)
            for rank, client in zip(self._others, clients, strict=True)
        ]
        calls.insert(self._rank, partial(_answer, self._rank))
        answers = [
            tf.cond(tf.equal(request, ""), lambda: tf.constant(""), partial(call, request))
            for call, request in zip(calls, tf.unstack(requests, len(calls)), strict=True)
        ]
        return tf.reshape(tf.stack(answers), [1, len(calls)])

    def _send_rounds(self, requests: Any, deadline: Any, *clients: Any) -> Any:
        def extended(answers: Any) -> list[Any]:
            more = self._send_round(requests[tf.shape(answers)[0]], deadline, clients)
            return [tf.concat([answers, more], 0)]

        return tf.while_loop(
            lambda answers: tf.shape(answers)[0] < tf.shape(requests)[0],
            extended,
            [tf.zeros([0, len(self._addresses)], tf.string)],
            shape_invariants=[tf.TensorShape([None, None])],
            parallel_iterations=1,
        )[0]

    def _post_and_wait(
        self, channel: Any, activity: Any, parts: Any, deadline: Any, *clients: Any
    ) -> Any:
        def send_and_wait(requests: Any) -> list[Any]:
            with tf.control_dependencies([self._send(requests, deadline, *clients)]):
                return [
                    tf.ensure_shape(ops.raw.keyrow_wait(channel, rank=self._rank), [None, None])
                ]

        posted = ops.raw.keyrow_post(channel, activity, parts, rank=self._rank)
        [pings] = tf.while_loop(
            lambda requests: tf.reduce_any(tf.not_equal(requests, "")),
            send_and_wait,
            [tf.ensure_shape(posted, [None, None])],
            parallel_iterations=1,
        )
        with tf.control_dependencies([pings]):
            return tf.ensure_shape(ops.raw.keyrow_collect(channel, rank=self._rank), [None, None])


def _answer(rank: int, request: Any) -> Any:
    return ops.raw.keyrow_answer(request, rank=rank, threads=ops.threads())


def _milliseconds(seconds: Any) -> Any:
    return tf.cast(tf.convert_to_tensor(seconds, tf.float64) * 1000 + 1, tf.int64)


def _traced(function: Callable[..., Any], *inputs: Any) -> Any:
    """Kept as one node, since a copy for each lookup would grow with the number of workers."""
    return tf.function(
        function, autograph=False, experimental_attributes={"_noinline": True}
    ).get_concrete_function(*inputs)
