"""Clients that send too much, too slowly, or no HTTP."""

import gzip
import json
from contextlib import ExitStack, suppress

import pytest
from http_servers import reply_on, serving, trained, wait_until

from keyrow._serve.http import limits

pytestmark = pytest.mark.cpu_engine

POST = b"POST /predict HTTP/1.1\r\nHost: a\r\n"
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with serving(model.export, tmp_path_factory.mktemp("server")) as running:
        yield running


def rest_of(connection):
    """All that arrives until the server closes."""
    received = b""
    with suppress(ConnectionError):
        while piece := connection.recv(1 << 16):
            received += piece
    return received


def test_a_declared_length_is_refused_before_the_body_is_sent(server):
    for expect in (b"", b"Expect: 100-continue\r\n"):
        with server.socket() as connection:
            connection.sendall(POST + expect + b"Content-Length: %d\r\n\r\n" % 10**15)
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_client_that_sends_it_all_first_reads_the_refusal(server):
    largest = b"[]".ljust(limits.MAX_BODY_BYTES)
    assert server.post("/predict", largest) == (200, {"predictions": []})
    for body, headers in (
        (largest + b" ", {"Connection": "close"}),
        (iter([largest, largest[2 : 1 << 23]]), {}),
        (gzip.compress(largest + b" ", 1), {"Content-Encoding": "gzip"}),
    ):
        status, reply = server.post("/predict", body, headers)
        assert status == 413
        assert str(limits.MAX_BODY_BYTES) in reply["error"]


def test_too_many_rows_are_refused(server):
    tensor = {"name": "user", "shape": [100_001], "datatype": "BYTES", "data": []}
    assert server.post("/v2/models/shop/infer", {"inputs": [tensor]})[0] == 413


@pytest.mark.parametrize(
    "start", [b"GET /", POST + b"A: ", POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nA: "]
)
def test_headers_without_an_end_are_refused(server, start):
    with server.socket() as connection:
        with suppress(ConnectionError):
            connection.sendall(start + b"a" * (8 * limits.MAX_HEAD_BYTES))
        assert reply_on(connection)[0] == 431


@pytest.mark.parametrize(
    "text",
    [
        b"\x16\x03\x01\x02\x00",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        b"CONNECT a:1 HTTP/1.1\r\n\r\n",
        POST + b"Content-Length: -1\r\n\r\n",
        POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ],
)
def test_what_is_not_http_gets_an_error_in_json(server, text):
    with server.socket() as connection:
        connection.sendall(text)
        assert reply_on(connection) == (400, {"error": "the request is not valid HTTP/1.1"})


def test_pipelined_requests_are_answered_up_to_a_limit(server):
    with server.socket() as connection:
        connection.sendall(LIVE * 20 + b"nonsense\r\n\r\n")
        assert rest_of(connection).count(b'{"live": true}') == 20
    with server.socket() as connection:
        with suppress(ConnectionError):
            connection.sendall(LIVE * 5000)
        assert rest_of(connection).count(b'{"live": true}') < 5000


def test_stalled_clients_hold_up_nobody_and_are_dropped(model, tmp_path):
    short = {"REQUEST_SECONDS": 1, "KEEP_ALIVE_SECONDS": 1}
    with serving(model.export, tmp_path, **short) as server, ExitStack() as stack:
        silent, in_head, in_body = (stack.enter_context(server.socket()) for _ in range(3))
        in_head.sendall(POST)
        in_body.sendall(POST + b"Content-Length: 9\r\n\r\n[")
        assert server.post("/predict", model.records)[0] == 200
        assert reply_on(in_head)[0] == reply_on(in_body)[0] == 408
        assert rest_of(silent) == rest_of(in_head) == rest_of(in_body) == b""


def test_open_large_requests_share_a_budget_which_small_ones_do_not_need(model, tmp_path):
    large = json.dumps(model.records).encode().ljust(600_000)
    with serving(model.export, tmp_path, MAX_BUFFERED_BYTES=1_000_000) as server:
        for _ in range(3):
            assert server.post("/predict", large)[0] == 200
        with server.socket() as stalled:
            stalled.sendall(POST + b"Content-Length: 700000\r\n\r\n" + large)
            assert server.get("/v2/health/live")[0] == 200
            wait_until(lambda: server.metrics() and server.post("/predict", large)[0] == 429)
            assert server.post("/predict", model.records[:5])[0] == 200
        wait_until(lambda: server.post("/predict", large)[0] == 200)
