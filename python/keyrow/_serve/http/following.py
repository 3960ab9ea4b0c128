"""Follows the directory through its exports."""

import logging

from keyrow._base.escaping import escaped
from keyrow._serve.http.metrics import Metrics
from keyrow._serve.model import Model

_log = logging.getLogger("keyrow.serve")


class Follower:
    """Each process of a server has its own. The first one reports for them all."""

    def __init__(self, model: Model, report_to: Metrics | None) -> None:
        self._model, self._metrics = model, report_to
        self._failure: str | None = None

    def poll(self) -> None:
        """Refreshes the model. A failure is reported once while it lasts."""
        try:
            switched, failure = self._model.refresh(), None
        except (ValueError, OSError, MemoryError) as error:
            switched, failure = False, escaped(str(error))
        if self._metrics is not None:
            if switched:
                _log.info("Serving version %s.", self._model.version)
                self._metrics.count_switch()
            if failure not in (None, self._failure):
                _log.error(
                    "The refresh failed, so version %s stays: %s", self._model.version, failure
                )
                self._metrics.count_failure()
            self._metrics.set_failing(failure is not None)
        self._failure = failure
