"""`keyrow serve` against an empty handler on the same server, with 16 clients on loopback.

The clients are wrk's. Both servers get the same requests, each of one Criteo-shaped record.
"""

import json
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from bench.job_data import generated_log
from bench.results import Result

CLIENTS = 16
ROUNDS = 5
LOG_ROWS = 100_000
RECORDS = 2000

_COLUMNS = [*(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
_KEYROW = (sys.executable, "-m", "keyrow")
_WRK_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  sent = sent % #requests + 1
  return requests[sent]
end
"""


async def _empty_handler(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})


def _serve_empty_handler() -> None:
    """With Keyrow's options. Its class of connection is quicker than Uvicorn's own."""
    import uvicorn

    from keyrow._serve.http.worker import SERVER_OPTIONS

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(_empty_handler, **SERVER_OPTIONS)
    uvicorn.Server(config).run([listener])


@contextmanager
def _server(*command: str | Path) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def _records(log: Path) -> list[dict[str, Any]]:
    rows = (line.split("\t")[1:] for line in log.read_text().splitlines()[-RECORDS:])
    return [
        {
            name: (int(cell) if name[0] == "I" else cell) if cell else None
            for name, cell in zip(_COLUMNS, row, strict=True)
        }
        for row in rows
    ]


def _inference_request(record: dict[str, Any]) -> dict[str, Any]:
    kinds = {"I": "FP64", "C": "BYTES"}
    return {
        "inputs": [
            {"name": name, "shape": [1], "datatype": kinds[name[0]], "data": [value]}
            for name, value in record.items()
        ]
    }


def _rate(url: str, script: Path, bodies: Path) -> float:
    command = ["wrk", "-t1", f"-c{CLIENTS}", "-d1s", "-s", str(script), url, "--", str(bodies)]
    report = subprocess.check_output(command, text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise AssertionError(f"requests failed:\n{report}")
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def http() -> Iterator[Result]:
    from keyrow.serving import Model

    log = generated_log("http", LOG_ROWS)
    run, export, script, bodies = (log.with_name(n) for n in ("run", "criteo", "wrk.lua", "bodies"))
    for arguments in (("train", log, "--out", run), ("export", run, "--out", export)):
        subprocess.run([*_KEYROW, *arguments], check=True, capture_output=True)
    script.write_text(_WRK_SCRIPT)
    records = _records(log)
    rows: dict[str, tuple[str, list[Any], float | None]] = {
        "serve/http": ("/predict", [[record] for record in records], 0.5),
        "serve/http-infer": (
            "/v2/models/criteo/infer",
            list(map(_inference_request, records)),
            None,
        ),
    }
    with ExitStack() as stack:
        urls = {
            "Keyrow": stack.enter_context(_server(*_KEYROW, "serve", export, "--port", "0")),
            "empty": stack.enter_context(_server(sys.executable, "-m", "bench.serve_http")),
        }
        post = build_opener(ProxyHandler({})).open
        with post(f"{urls['Keyrow']}/predict", json.dumps(records).encode()) as reply:
            if abs(Model(export).predict(records) - json.load(reply)["predictions"]).max() > 1e-6:
                raise AssertionError("the server's scores are not the model's")
        for name, (path, requests, first) in rows.items():
            bodies.write_text("".join(json.dumps(request) + "\n" for request in requests))
            rates: dict[str, list[float]] = {who: [] for who in urls}
            for _ in range(ROUNDS):
                for who, url in urls.items():
                    rates[who].append(_rate(url + path, script, bodies))
            ours, empty = map(max, rates.values())
            details = f"{ours:,.0f} and {empty:,.0f} requests/s"
            yield Result(
                name, "of an empty handler", ours / empty, first, 0.85, details=details, raw=rates
            )


ROWS: dict[str, Callable[[], Iterator[Result]]] = {"serve/http": http}

if __name__ == "__main__":
    _serve_empty_handler()
