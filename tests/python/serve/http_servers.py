"""Runs, their exports, and servers on loopback, for the tests of `keyrow serve`."""

import csv
import http.client
import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from keyrow._cli import app

PATIENCE = 60  # Seconds. Only a failing test waits that long.
JSON_LENGTH = "Inference-Header-Content-Length"


@dataclass(frozen=True)
class Trained:
    run: Path
    export: Path
    records: list
    scores: np.ndarray  # Those of `keyrow predict`.


def command(*arguments):
    with mock.patch("keyrow._cli.training._draw"):
        assert not app(list(map(str, arguments)), standalone_mode=False)


def drawn_records(count, seed):
    """Users are too large for int64, and neighbouring items are the same double."""
    draw = random.Random(seed)
    for _ in range(count):
        user, item, tags = draw.randrange(12), draw.randrange(8), draw.sample("abcdé", 2)
        price, vector = draw.randrange(80) / 4, [draw.randrange(9) / 8 for _ in range(3)]
        signal = user % 2 + item % 2 + price / 20 + vector[0] + ("a" in tags) + draw.random()
        yield {
            "label": int(signal > 3),
            "user": 2**70 + user,
            "item": 2**62 + item,
            "shop": draw.randrange(5),
            "is_new": draw.random() < 0.5,
            "place": {"city": draw.choice(["Köln", 'a "b"', "😀", "x\\y"])},
            "tags": tags,
            "price": price,
            "vector": vector,
        }


@cache
def _trained(root, flags):
    folder = root / f"http-{len(list(root.glob('http-*')))}"
    folder.mkdir()
    records = list(drawn_records(40, 1))
    for name, rows in (("train", drawn_records(600, 0)), ("new", records)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run, export = folder / "run", folder / "shop"
    roles = ("--sparse", "user,item,shop,is_new,place.city", "--bags", "tags")
    command("train", folder / "train.jsonl", "--out", run, "--no-test", *roles, *flags)
    command("predict", run, folder / "new.jsonl", "-o", folder / "scores.csv")
    command("export", run, "--out", export)
    with open(folder / "scores.csv") as file:
        scores = np.array([float(row[-1]) for row in list(csv.reader(file))[1:]])
    assert scores.std() > 1e-3
    return Trained(run, export, records, scores)


def trained(tmp_path_factory, *flags):
    """It is shared between tests, which must not change it."""
    return _trained(tmp_path_factory.getbasetemp(), flags)


def columns_of(records):
    columns = {name: [record[name] for record in records] for name in records[0]}
    columns["place.city"] = [place["city"] for place in columns.pop("place")]
    del columns["label"]
    return columns


DATATYPES = {
    "item": "INT64",
    "shop": "INT32",
    "is_new": "BOOL",
    "price": "FP64",
    "vector": "FP32",
}


def json_inputs(records):
    return [
        {
            "name": name,
            "shape": list(np.shape(values)),
            "datatype": DATATYPES.get(name, "BYTES"),
            "data": values,
        }
        for name, values in columns_of(records).items()
    ]


def binary_request(inputs, **members):
    """The body, and the length of its JSON. The data of `inputs` is moved behind the JSON."""
    described, tail = [], b""
    for tensor in inputs:
        kind, values = tensor["datatype"], np.array(tensor["data"], object).ravel()
        if kind == "BYTES":
            texts = [str(value).encode() for value in values]
            data = b"".join(struct.pack("<I", len(text)) + text for text in texts)
        elif kind == "BF16":
            data = values.astype("<f4").view("<u2")[1::2].tobytes()
        else:
            data = values.astype(kind.lower().replace("fp", "float")).tobytes()
        head = {name: value for name, value in tensor.items() if name != "data"}
        described.append(head | {"parameters": {"binary_data_size": len(data)}})
        tail += data
    head = json.dumps({"inputs": described, **members}).encode()
    return head + tail, len(head)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def reply_on(connection):
    """The status and the JSON of the next reply on a socket."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


class Server:
    def __init__(self, process, log):
        self.process, self._log = process, log
        self.url = process.stdout.readline().strip()
        assert self.url, self.log()
        self.address = urlsplit(self.url).hostname, urlsplit(self.url).port

    def log(self):
        return self._log.read_text()

    def client(self):
        return http.client.HTTPConnection(*self.address, timeout=PATIENCE)

    def socket(self):
        return socket.create_connection(self.address, PATIENCE)

    def raw(self, method, path, body=None, headers=None):
        client = self.client()
        try:
            client.request(method, path, body, headers or {})
            reply = client.getresponse()
            return reply.status, reply.read()
        finally:
            client.close()

    def get(self, path):
        status, body = self.raw("GET", path)
        return status, json.loads(body)

    def post(self, path, body, headers=None):
        body = json.dumps(body).encode() if isinstance(body, list | dict) else body
        status, body = self.raw("POST", path, body, headers)
        return status, json.loads(body)

    def metrics(self):
        """By a sample's name, followed by its labels' values."""
        families = text_string_to_metric_families(self.raw("GET", "/metrics")[1].decode())
        return {
            " ".join([sample.name, *(value for _, value in sorted(sample.labels.items()))]): (
                sample.value
            )
            for family in families
            for sample in family.samples
        }

    def workers(self):
        stats = (path / "stat" for path in Path("/proc").glob("[0-9]*"))
        return [int(s.parent.name) for s in stats if running_parent(s) == self.process.pid]


def running_parent(stat):
    """None if the process has ended."""
    with suppress(OSError):
        state, parent = stat.read_text().rpartition(")")[2].split()[:2]
        return None if state == "Z" else int(parent)


@contextmanager
def serving(export, folder, *flags, **limits):
    """`limits` replace those of the same names. Afterwards the log must hold no stack trace."""
    code = (
        "from keyrow._cli import program; from keyrow._serve.http import limits;"
        f"vars(limits).update({limits!r}); program()"
    )
    start = [sys.executable, *(("-c", code) if limits else ("-m", "keyrow"))]
    arguments = [*start, "serve", export, "--port", "0", *map(str, flags)]
    with (
        open(folder / "server.log", "w") as log,
        subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
        ) as process,
    ):
        try:
            server = Server(process, folder / "server.log")
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert "Traceback" not in server.log(), server.log()
