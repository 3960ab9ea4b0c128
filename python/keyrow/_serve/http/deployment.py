"""One version of the model as a worker serves it."""

import json
import logging
from collections.abc import Callable

from keyrow._base import _core
from keyrow._base.errors import InputError
from keyrow._base.escaping import escaped
from keyrow._serve.http.bodies import SMALL_BYTES, decompressed
from keyrow._serve.http.errors import HttpError
from keyrow._serve.http.metrics import INFER, PREDICT, RECOMMEND, SIMILAR, WorkerMetrics
from keyrow._serve.model import Column, Model

JSON_LENGTH = b"inference-header-content-length"
DAMAGED = "the model's files are damaged; export it again"

_Endpoint = Callable[..., tuple[bytes, int, int | None]]
_MAX_LENGTH_DIGITS = 18
_log = logging.getLogger("keyrow.serve")


def _described(column: Column) -> dict[str, object]:
    """Numbers are FP64, since rounding one can move it into another of countnet's buckets."""
    datatype = "BYTES" if column.kind in ("id", "bag") else "FP64"
    shape = {"bag": [-1, -1], "numbers": [-1, column.width]}.get(column.kind, [-1])
    return {"name": column.name, "datatype": datatype, "shape": shape}


class Deployment:
    """A request takes it once, and so sees one model. Nothing may refresh `model` while it is
    being made."""

    def __init__(self, model: Model, name: str, metrics: WorkerMetrics) -> None:
        self._model, self._native = model, model._native.current()
        self.version = model.version
        self.id_columns = [c.name for c in model.columns if c.kind in ("id", "bag")]
        self.metadata = json.dumps(
            {
                "name": name,
                "versions": [self.version],
                "platform": "keyrow",
                "inputs": [_described(column) for column in model.columns],
                "outputs": [{"name": model.output, "datatype": "FP32", "shape": [-1]}],
            }
        ).encode()
        self._metrics, self._is_damaged = metrics, False
        totals = metrics.switch(model.version, [column.name for column in model.columns])
        self._endpoints: dict[int, _Endpoint]
        self.small_bytes = SMALL_BYTES  # A longer body is handed to another thread.
        if isinstance(self._native, _core.ModelVersion):
            endpoint = _core.Endpoint(self._native, name, totals)
            self._endpoints = {PREDICT: endpoint.predict, INFER: endpoint.infer}
            usage = f"scores records: POST to /predict or /v2/models/{name}/infer"
        else:
            lists = _core.RecommenderEndpoint(self._native, totals)
            self._endpoints = {RECOMMEND: lists.recommend, SIMILAR: lists.similar}
            usage = "recommends items: POST to /recommend or /similar"
            self.small_bytes = -1  # A few bytes can ask for a scan of all items.
        self.no_such_route = f"there is no such route. This model {usage}"

    def is_current(self) -> bool:
        """False once the model has another export, or has opened mended files of this one."""
        return self._model._native.current() is self._native

    def report_health(self) -> None:
        self._metrics.set_damaged(self.version, self._is_damaged)

    def score(
        self, route: int, body: bytes, headers: dict[bytes, bytes]
    ) -> tuple[bytes, int, int | None]:
        """The reply's body, its rows, and the length of its JSON if a binary tensor follows."""
        if (answer := self._endpoints.get(route)) is None:
            raise HttpError(404, self.no_such_route)
        try:
            if b"content-encoding" in headers:
                body = decompressed(body, headers[b"content-encoding"])
            if route != INFER or (length := headers.get(JSON_LENGTH)) is None:
                return answer(body)
            if not length.isdigit() or len(length) > _MAX_LENGTH_DIGITS:
                raise HttpError(400, "Inference-Header-Content-Length: must be a number of bytes")
            return answer(body, int(length))
        except _core.RequestTooLarge as error:
            raise HttpError(413, str(error)) from None
        except InputError as error:
            raise HttpError(400, str(error)) from None
        except MemoryError:
            raise HttpError(503, "the server is out of memory; send smaller requests") from None
        except ValueError as error:
            if not self._is_damaged:
                _log.error("Version %s is damaged: %s", self.version, escaped(str(error)))
            self._is_damaged = True
            self.report_health()
            raise HttpError(503, DAMAGED) from None
