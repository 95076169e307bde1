"""Logs a lasting failure once for each cause, and its end, however often it is retried."""

import logging

log = logging.getLogger(__name__)

_CAUSES_KEPT = 100  # an error that names a new object or port each time must not fill memory


class ErrorLog:
    def __init__(self, complaint: str) -> None:
        self._complaint = complaint
        self._causes: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._causes)

    def report(self, error: Exception) -> None:
        if str(error) not in self._causes:
            if len(self._causes) >= _CAUSES_KEPT:
                self._causes.clear()
            self._causes.add(str(error))
            log.warning(self._complaint, extra={"cause": str(error)})

    def clear(self) -> None:
        if self._causes:
            self._causes.clear()
            log.info("Recovered", extra={"from": self._complaint})
