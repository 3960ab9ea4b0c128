"""The ASGI application: routes, and replies."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._base.version import __version__
from keyrow._serve.http import limits
from keyrow._serve.http.bodies import (
    CLOSE,
    SMALL_BYTES,
    Buffers,
    ClientGoneError,
    Message,
    Receive,
    discard_rest,
    too_large,
)
from keyrow._serve.http.deployment import DAMAGED, JSON_LENGTH, Deployment
from keyrow._serve.http.errors import HttpError
from keyrow._serve.http.metrics import (
    CONTENT_TYPE,
    INFER,
    OTHER,
    PREDICT,
    RECOMMEND,
    SIMILAR,
    Metrics,
)
from keyrow._serve.model import Model

Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

_JSON = (b"content-type", b"application/json")
_BINARY = (b"content-type", b"application/octet-stream")
_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer)?/?")
_SCORING_THREADS = 4  # For large requests. Each takes one, so none waits for all of another.


class App:
    def __init__(self, model: Model, name: str, metrics: Metrics, worker: int) -> None:
        self._model, self._name, self._metrics = model, name, metrics
        self._counts = metrics.of_worker(worker)
        self._routes = {
            "/predict": PREDICT,
            f"/v2/models/{name}/infer": INFER,
            "/recommend": RECOMMEND,
            "/similar": SIMILAR,
        }
        self._buffers = Buffers()
        self._pool = ThreadPoolExecutor(
            _SCORING_THREADS, "keyrow-scoring", _core.set_num_threads, (1,)
        )
        self._deployment = Deployment(model, name, self._counts)

    def catch_up(self) -> None:
        """Serves the model's current version from now on. Call it from the thread that refreshes
        the model."""
        if not self._deployment.is_current():
            self._deployment = Deployment(self._model, self._name, self._counts)
        self._deployment.report_health()  # A late request may have reported on the one before.

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        start, status, rows = perf_counter(), 200, 0
        route, fields = self._routes.get(scope["path"], OTHER), dict(scope["headers"])
        held = b""
        try:
            if _declared_length(fields) > limits.MAX_BODY_BYTES:
                raise too_large(CLOSE)
            message = await receive()
            if message.get("more_body", True) or len(body := message["body"]) > SMALL_BYTES:
                held = body = await self._buffers.receive(message, receive)
            deployment, path = self._deployment, scope["path"]
            if route == OTHER:
                path = self._short_path(path, deployment)
                route = self._routes.get(path, OTHER)
            if route == OTHER:
                reply, headers = self._get(path, scope["method"], deployment)
            elif scope["method"] != "POST":
                raise HttpError(405, "the method must be POST", (b"allow", b"POST"))
            else:
                if len(body) <= deployment.small_bytes and b"content-encoding" not in fields:
                    reply, rows, json_bytes = deployment.score(route, body, fields)
                else:
                    reply, rows, json_bytes = await asyncio.get_running_loop().run_in_executor(
                        self._pool, deployment.score, route, body, fields
                    )
                headers = [_BINARY, (JSON_LENGTH, b"%d" % json_bytes)] if json_bytes else [_JSON]
        except HttpError as error:
            status, reply, headers = error.status, error.body(), [_JSON, *error.headers]
            error.__traceback__ = None  # Through a future, it is a cycle that would hold the body.
        except ClientGoneError:
            return
        finally:
            if held:
                self._buffers.release(held)
                held = body = b""  # A client may be slow to read the reply.

        self._counts.count(route, status, perf_counter() - start, rows)
        is_unread = status != 200 and CLOSE in headers
        headers.append((b"content-length", b"%d" % len(reply)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply, "more_body": is_unread})
        if is_unread:
            await discard_rest(receive)
            await send({"type": "http.response.body"})

    def _short_path(self, path: str, deployment: Deployment) -> str:
        """Without a version or a last slash. Raises for a model that is not being served."""
        if (parts := _MODEL_PATH.fullmatch(path)) is None:
            return path.removesuffix("/")
        name, version, action = parts.groups("")
        if name != self._name:
            raise HttpError(404, f"there is no model '{shortened(name)}', only '{self._name}'")
        if version not in ("", deployment.version):
            raise HttpError(
                404, f"there is no version '{shortened(version)}', only '{deployment.version}'"
            )
        return f"/v2/models/{name}{action}"

    def _get(self, path: str, method: str, deployment: Deployment) -> tuple[bytes, Headers]:
        model = f"/v2/models/{self._name}"
        ready = ("/v2/health/ready", f"{model}/ready")
        if path not in ("/v2", "/v2/health/live", "/metrics", model, *ready):
            raise HttpError(404, deployment.no_such_route)
        if method not in ("GET", "HEAD"):
            raise HttpError(405, "the method must be GET", (b"allow", b"GET, HEAD"))
        if path == "/metrics":
            return self._metrics.text(deployment.id_columns), [(b"content-type", CONTENT_TYPE)]
        if path == model:
            return deployment.metadata, [_JSON]
        if path in ready and not self._metrics.is_ready():
            raise HttpError(503, DAMAGED)
        answers = {
            "/v2": {"name": "keyrow", "version": __version__, "extensions": ["binary_tensor_data"]},
            "/v2/health/live": {"live": True},
            ready[0]: {"ready": True},
            ready[1]: {"name": self._name, "ready": True},
        }
        return json.dumps(answers[path]).encode(), [_JSON]


def _declared_length(fields: dict[bytes, bytes]) -> float:
    """The parser has checked its digits. `int` would refuse thousands of leading zeros."""
    return float(fields.get(b"content-length", 0))
