"""Runs the jobs of test_tf_workers.py: `python worker_jobs.py DIRECTORY`. Each worker is a fork, so
that TensorFlow is imported once. It leaves its findings and its standard error in the directory."""

import contextlib
import faulthandler
import json
import os
import pickle
import signal
import socket
import sys
import time
import warnings

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from recsdk_models import KEYS, Model, batch

import keyrow.tf as mxrec
from keyrow._tensorflow import ops

OFFSET = 1234
HELD = []  # The sockets that reserve ports.
MANY = 900_000  # Keys, of which each of two workers gets more than one request holds.


def error_of(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def contents(tables):
    return [(table.keys(), table.get(table.keys())) for table in tables]


def own_cluster():
    return json.loads(os.environ["TF_CONFIG"])["cluster"]


def documented_program(directory):
    tf.disable_eager_execution()
    mxrec.init()
    table = mxrec.get_embedding_table("item", 8, 1_000_000)
    ids = tf.placeholder(tf.int64, [None, 3])
    loss = tf.reduce_sum(mxrec.embedding_lookup(table, ids) ** 2)
    sparse = mxrec.get_sparse_embedding()
    pairs = zip(tf.gradients(loss, sparse), sparse, strict=True)
    step = mxrec.AdamWOptimizer(learning_rate=0.01).apply_gradients(pairs)
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), mxrec.get_init_hashtable_op()])
        session.run(step, {ids: [[7, -1, 2**62]]})
        mxrec.EmbeddingTableSaver(mxrec.get_existing_tables()).save(session, directory, 1)
    tf.reset_default_graph()
    return table.config.seed


def alone(rank, found):
    documented_program("alone")


def three(rank, found):
    """A chief and two workers in plain sessions of one thread. The last is killed in the end."""
    mxrec.init(timeout=120)
    found["seed"] = documented_program("documented")
    model = Model()
    session = tf.Session(
        config=tf.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)
    )
    found["uninitialized"] = error_of(session.run, model.read)
    session.run(model.initializers)
    tf.get_default_graph().finalize()
    model.train(session, range(2), [rank])
    if rank == 1:  # Neither of these reaches the others.
        found["bad_rate"] = error_of(
            session.run, model.sparse_step, {model.ids: [[1, 2, 3]], model.rate: 11}
        )
        found["read_alone"] = session.run(model.read)
    model.train(session, [2], [rank])
    found["read_in_step"], _ = session.run(
        [model.read[::2], model.step], {model.ids: batch(3, rank)}
    )
    found["shards"], found["dense"] = contents(model.tables), session.run(model.dense)
    found["read"] = session.run(model.read)
    found["bad_step"] = error_of(model.saver.save, session, "run", -1 if rank == 2 else 4)
    found["other_step"] = error_of(model.saver.save, session, "run", rank)
    model.saver.save(session, "run", 4)
    found["pickle"] = error_of(pickle.dumps, model.tables[0])
    tf.reset_default_graph()
    found["other_table"] = error_of(mxrec.get_embedding_table, "t", 1 + rank, 1)
    table = mxrec.get_embedding_table("t", 2, 1)
    table.set(KEYS, np.ones((len(KEYS), 2)))
    found["set"] = table.keys()
    tf.train.AdamOptimizer().minimize(tf.Variable(1.0) ** 2)
    with warnings.catch_warnings(record=True) as caught:
        mxrec.get_init_hashtable_op()
    found["warnings"] = [str(warning.message) for warning in caught]
    if rank == 2:
        while not all(os.path.exists(f"stepping{other}") for other in (0, 1)):
            time.sleep(0.05)
        save(found, "three", rank)
        os.kill(os.getpid(), signal.SIGKILL)
    open(f"stepping{rank}", "w").close()
    model.train(session, [5], [rank])


def servers(rank, found):
    """TensorFlow's own server starts after ours, and has the session. Worker 1 ends early."""
    tf.disable_eager_execution()
    with tf.device(f"/job:worker/task:{rank}"):
        model = Model()
    server = tf2.distribute.Server(own_cluster(), "worker", rank)
    config = tf.ConfigProto(device_filters=[f"/job:worker/task:{rank}"])
    with tf.train.MonitoredTrainingSession(server.target, config=config) as session:
        model.saver.load(session, "run", 4)
        model.dense.load(np.load("dense.npy"), session)
        model.train(session, range(4, 6), [[0], [1, 2]][rank])
        found["shards"] = contents(model.tables)
        if rank == 0:
            time.sleep(0.5)
            found["read_last"] = session.run(model.read)
            model.train(session, [6], [0])


def strategy(rank, found):
    """TensorFlow 2, with a strategy that starts before our server. Worker 1 fails in the end."""
    mirrored = tf2.distribute.MultiWorkerMirroredStrategy()
    with mirrored.scope():
        dense = tf2.Variable(0.0, aggregation=tf2.VariableAggregation.SUM)
        table = mxrec.get_embedding_table("item", 3, 1, tf.ones_initializer())
    optimizer = mxrec.AdamWOptimizer(epsilon=0.5)

    def step(ids, optimizer=optimizer, table=table):
        with tf2.GradientTape() as tape:
            loss = tf.reduce_sum(mxrec.embedding_lookup(table, ids))
        optimizer.apply_gradients([(tape.gradient(loss, table.anchor), table.anchor)])
        return mxrec.embedding_lookup(table, KEYS)

    def mirrored_step(ids):
        dense.assign_add(1.0)
        return step(ids)

    found["rows"] = [
        step(batch(0, rank)).numpy(),
        tf2.function(step)(batch(1, rank)).numpy(),
        tf2.function(lambda ids: mirrored.run(mirrored_step, [ids]))(batch(2, rank)).numpy(),
    ]
    found["dense"] = dense.numpy()
    requests = [], [3], [1, 1, 0, 2**61], [1, 1, 0, 2, 7], [2, 9, 0, 0, 0, 0], [2, 1, -1]
    found["malformed"] = [
        error_of(ops.raw.keyrow_answer, np.array(words, np.int64).tobytes(), rank)
        for words in requests
    ]
    found["sums"] = mxrec.all_reduce({"a": [rank + 1.0], "b": None, "c": np.full((2, 3), rank)})

    many = mxrec.get_embedding_table("many", 1, 1, tf.zeros_initializer(), max_cold_secs=1e-6)
    keys, of_many = np.arange(MANY), mxrec.AdamWOptimizer(1, 0, epsilon=0.5)
    if rank == 0:
        gradient = tf.IndexedSlices(tf.constant(keys[:, None] % 7, tf.float32), keys)
    of_many.apply_gradients([(None if rank else gradient, many.anchor)])
    found["many"] = mxrec.embedding_lookup(many, keys).numpy()
    mxrec.EmbeddingTableSaver([many]).save(None, "cold")
    found["cold"] = len(many)
    step([1.5] if rank else [1])


def reading(rank, found):
    """Worker 1 fails while worker 0 makes only lookups."""
    table = mxrec.get_embedding_table("item", 1, 1)
    if rank == 1:
        raise KeyError("no such column")
    while True:
        mxrec.embedding_lookup(table, KEYS)


def lonely(rank, found):
    mxrec.init(timeout=0.5)
    port = int(own_cluster()["worker"][0].split(":")[1])
    with socket.create_server(("127.0.0.1", port + OFFSET), reuse_port=True):
        found["taken"] = error_of(mxrec.get_embedding_table, "item", 1, 1)
    mxrec.get_embedding_table("item", 1, 1)


def reserved_address():
    """A socket that is bound and does not listen keeps its port from all but a server."""
    while True:
        first, second = socket.socket(), socket.socket()
        HELD.extend([first, second])
        for each in first, second:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        first.bind(("127.0.0.1", 0))
        with contextlib.suppress(OSError, OverflowError):
            second.bind(("127.0.0.1", first.getsockname()[1] + OFFSET))
            return f"127.0.0.1:{first.getsockname()[1]}"


def save(found, name, rank):
    with open(f"{name}{rank}.pickle", "wb") as file:
        pickle.dump(
            tf.nest.map_structure(lambda v: v.numpy() if tf.is_tensor(v) else v, found), file
        )


def start(job, jobs, started=None):
    children = []
    cluster = {name: [reserved_address() for _ in range(size)] for name, size in jobs.items()}
    tasks = [{"type": name, "index": i} for name, size in jobs.items() for i in range(size)]
    for rank, task in enumerate(tasks[:started]):
        if child := os.fork():
            children.append(child)
            continue
        faulthandler.dump_traceback_later(300, exit=True, file=2)
        os.dup2(os.open(f"{job.__name__}{rank}.log", os.O_WRONLY | os.O_CREAT), 2)
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
        found = {}
        try:
            job(rank, found)
        finally:
            save(found, job.__name__, rank)
        sys.exit()
    return children


def wait(children):
    return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    codes = {"alone": wait(start(alone, {"worker": 1}))}
    *survivors, killed = start(three, {"chief": 1, "worker": 2})
    last_code = wait([killed])  # The other jobs run while the survivors wait out their deadline.
    with open("three2.pickle", "rb") as file:
        np.save("dense.npy", pickle.load(file)["dense"])
    codes["servers"] = wait(start(servers, {"worker": 2}))
    codes["strategy"] = wait(start(strategy, {"worker": 2}))
    codes["reading"] = wait(start(reading, {"worker": 2}))
    codes["lonely"] = wait(start(lonely, {"worker": 2}, started=1))
    codes["three"] = wait(survivors) + last_code
    print(json.dumps(codes))
