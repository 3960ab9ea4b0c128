"""Starting, following the directory, metrics across workers, and stopping."""

import json
import os
import shutil
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from http_servers import (
    PATIENCE,
    command,
    json_inputs,
    reply_on,
    running_parent,
    serving,
    trained,
    wait_until,
)

import keyrow as kr

pytestmark = pytest.mark.cpu_engine


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return trained(tmp_path_factory, "--seed", "1")


@pytest.fixture
def export(model, tmp_path):
    return shutil.copytree(model.export, tmp_path / "shop")


def scores_are(server, model):
    status, reply = server.post("/predict", model.records)
    assert status == 200
    return np.allclose(reply["predictions"], model.scores, rtol=0, atol=1e-5)


def wait_for_version(server, export, workers):
    sample = f"keyrow_export_version {kr.serving.Model(export).version}"
    wait_until(lambda: server.metrics().get(sample) == workers)


def refuses_connections(server):
    try:
        server.socket().close()
    except ConnectionError:
        return True
    return False


def test_a_bad_start_is_a_clear_error(keyrow, model, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        for word, arguments in (
            ("already in use", (model.export, "--port", taken.getsockname()[1])),
            ("nowhere", (tmp_path / "nowhere", "--port", 0)),
            (str(model.run), (model.run, "--port", 0)),
            ("--host", (model.export, "--port", 0, "--host", "a..b")),
            ("--name", (model.export, "--name", "a/b")),
        ):
            status, output, errors = keyrow("serve", *arguments)
            assert (status, output, errors.count("\n")) == (2, "", 1)
            assert word in errors
    for name in [name for name in sys.modules if name.startswith("keyrow._serve.http")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    status, _, errors = keyrow("serve", model.export)
    assert status == 2
    assert "pip install '.[serve]'" in errors


def test_it_listens_on_ipv6(model, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("the machine has no IPv6 loopback")
    with serving(model.export, tmp_path, "--host", "::1") as server:
        assert server.url.startswith("http://[::1]:")
        assert scores_are(server, model)


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGTERM, 1), (signal.SIGINT, 2)])
def test_a_signal_lets_open_requests_finish(model, tmp_path, number, workers):
    body = json.dumps(model.records).encode()
    request = b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with serving(model.export, tmp_path, "--workers", workers) as server:
        sent = {server.socket(): count for count in (0, 10, 100)}
        for connection, count in sent.items():
            connection.sendall(request)
            assert reply_on(connection)[0] == 200  # So a worker has accepted it.
            connection.sendall(request[:count])
        children = server.workers()
        server.process.send_signal(number)
        wait_until(lambda: refuses_connections(server))
        for connection, count in sent.items():
            with connection:
                if count:
                    connection.sendall(request[count:])
                    scores = reply_on(connection)[1]["predictions"]
                    np.testing.assert_allclose(scores, model.scores, atol=1e-5)
                assert connection.recv(1) == b""
        assert server.process.wait(PATIENCE) == 0
        assert server.process.stdout.read() == ""
        assert not any(running_parent(Path(f"/proc/{child}/stat")) for child in children)


def test_a_stalled_client_does_not_keep_it_from_stopping(model, tmp_path):
    with serving(model.export, tmp_path, STOP_SECONDS=0.2) as server, server.socket() as stalled:
        stalled.sendall(
            b"POST /predict HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"
        )
        assert stalled.recv(100).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        assert "too long" in reply_on(stalled)[1]["error"]
        assert server.process.wait(20) == 0


def test_metrics_add_up_over_workers_which_are_replaced_and_end_with_their_parent(model, tmp_path):
    records = [model.records[0] | {"user": user} for user in ("new", *[2**70] * 3)]
    with serving(model.export, tmp_path, "--workers", 2) as server:
        wait_for_version(server, model.export, 2)
        for stopped in server.workers():  # So that the other one answers.
            os.kill(stopped, signal.SIGSTOP)
            assert server.post("/predict", records)[0] == 200
            assert server.post("/v2/models/shop/infer", {"inputs": json_inputs(records)})[0] == 200
            assert server.post("/predict", [{}])[0] == 400
            os.kill(stopped, signal.SIGCONT)
        os.kill(stopped, signal.SIGKILL)
        wait_until(lambda: len(set(server.workers()) - {stopped}) == 2)
        expected = {
            "keyrow_requests_total 200 predict": 2,
            "keyrow_requests_total 400 predict": 2,
            "keyrow_requests_total 200 infer": 2,
            "keyrow_errors_total predict": 2,
            "keyrow_request_duration_seconds_count predict": 4,
            "keyrow_rows_total": 16,
            "keyrow_ids_total tags": 32,
            "keyrow_unknown_ids_total user": 4,
            "keyrow_unknown_id_share user": 0.25,
            "keyrow_unknown_id_share item": 0,
        }
        metrics = server.metrics()
        assert {name: metrics[name] for name in expected} == expected
        assert metrics["keyrow_request_duration_seconds_sum infer"] > 0

        children = [Path(f"/proc/{child}/stat") for child in server.workers()]
        server.process.kill()
        wait_until(lambda: all(running_parent(child) is None for child in children))


def test_a_damaged_export_is_reported_once_and_the_old_model_stays(model, other, tmp_path):
    def point_at(target):
        (tmp_path / "next").symlink_to(target)
        (tmp_path / "next").replace(link)

    link, damaged = tmp_path / "shop", shutil.copytree(other.export, tmp_path / "damaged")
    largest = max(damaged.rglob("*.*"), key=lambda file: file.stat().st_size)
    largest.write_bytes(bytes(byte ^ 1 for byte in largest.read_bytes()))
    point_at(model.export)
    with serving(link, tmp_path, "--workers", 2) as server:
        point_at(damaged)
        wait_until(lambda: server.metrics()["keyrow_refresh_failing"])
        assert all(scores_are(server, model) for _ in range(30))
        assert server.get("/v2/health/ready")[0] == 200
        point_at(other.export)
        wait_for_version(server, other.export, 2)
        assert scores_are(server, other)
        wait_until(lambda: not server.metrics()["keyrow_refresh_failing"])
        metrics = server.metrics()
        assert metrics["keyrow_refresh_failures_total"] == metrics["keyrow_refreshes_total"] == 1
        assert server.log().count("refresh failed") == 1


def test_damage_to_the_served_files_gives_no_score_until_it_is_mended(
    model, other, export, tmp_path
):
    def damage():
        for file in filter(Path.is_file, export.rglob("*")):
            os.truncate(file, 0)
        for status, reply in (
            server.post("/predict", model.records),
            server.get("/v2/health/ready"),
        ):
            assert (status, reply) == (
                503,
                {"error": "the model's files are damaged; export it again"},
            )
        assert server.get("/v2/health/live")[0] == 200

    with serving(export, tmp_path) as server:
        assert scores_are(server, model)
        damage()
        shutil.copytree(model.export, export, dirs_exist_ok=True)  # The same version, in place.
        wait_until(lambda: server.get("/v2/health/ready")[0] == 200)
        assert scores_are(server, model)
        damage()
        shutil.rmtree(export)
        command("export", other.run, "--out", export)
        wait_until(lambda: server.get("/v2/health/ready")[0] == 200)
        assert scores_are(server, other)


def usage_of(process):
    """Private megabytes, mappings of files, and descriptors."""
    folder = Path(f"/proc/{process.pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    mappings = (folder / "maps").read_text().count(" /")
    return int(status["RssAnon"].split()[0]) / 1024, mappings, len(os.listdir(folder / "fd"))


@pytest.mark.slow
def test_16_clients_see_whole_models_through_50_exports(model, other, export, tmp_path):
    assert np.abs(model.scores - other.scores).max() > 1e-3
    done, body = threading.Event(), json.dumps(model.records).encode()

    def ask(size):
        client, seen = server.client(), set()
        while not done.wait(0.02):
            client.request("POST", "/predict", body.ljust(size))
            reply = client.getresponse()
            assert reply.status == 200
            seen.add(reply.read())
        client.close()
        return seen

    with serving(export, tmp_path, POLL_SECONDS=0.01) as server, ThreadPoolExecutor(16) as pool:
        clients = [pool.submit(ask, size) for size in (0, 20_000) * 8]
        usages = []
        try:
            for index in range(50):
                command("export", (other, model)[index % 2].run, "--out", export)
                wait_for_version(server, export, 1)
                usages.append(usage_of(server.process))
        finally:
            done.set()
        replies = set().union(*(client.result() for client in clients))
        metrics = server.metrics()
    scores = [json.loads(reply)["predictions"] for reply in replies]
    matches = [
        [np.allclose(s, m.scores, rtol=0, atol=1e-5) for m in (model, other)] for s in scores
    ]
    assert sorted(matches) == [[False, True], [True, False]]
    assert (metrics["keyrow_refreshes_total"], metrics["keyrow_refresh_failures_total"]) == (50, 0)
    growth = np.median(usages[-10:], 0) - np.median(usages[10:20], 0)
    assert (growth < (3, 20, 5)).all(), growth
