"""Runs a stage on a thread of its own, through outages, until it is stopped or cannot go on."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from consumer.kafka.port import UnavailableError

log = logging.getLogger(__name__)

_RETRY_S = 0.25
_REMIND_S = 60.0
_CALM_S = 5.0  # an outage may fail only the occasional step that asks the brokers something
_CAUSES_LOGGED = 3  # one outage has many symptoms
_STUCK_S = 90.0  # well above the longest chain of timeouts in one step


@dataclass
class _Outage:
    began_s: float
    failed_s: float = 0.0
    logged_s: float = 0.0
    last_cause: str = ""
    causes: set[str] = field(default_factory=set)


class Loop(threading.Thread):
    """`step` does a little work, and returns how long to rest before the next."""

    def __init__(
        self,
        name: str,
        step: Callable[[], float],
        close: Callable[[], None],
        stop: threading.Event,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.failure: BaseException | None = None
        self.waiting_for: str | None = None
        self._step, self._close, self._stopping = step, close, stop
        self._turned_s = time.monotonic()
        self._outage: _Outage | None = None

    @property
    def still_s(self) -> float:
        """How long the present step has taken."""
        return time.monotonic() - self._turned_s

    @property
    def problem(self) -> str | None:
        still_s = self.still_s
        return f"{self.name} has not moved for {still_s:.0f} s" if still_s > _STUCK_S else None

    @property
    def outage(self) -> str | None:
        """What went wrong with Kafka, until all has been calm for a while."""
        outage = self._outage
        return outage.last_cause if outage else None

    def run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._turn()
        except BaseException as error:
            self.failure = error
            self._stopping.set()
        finally:
            self._close()

    def _turn(self) -> None:
        self._turned_s = time.monotonic()
        try:
            rest_s = self._step()
        except UnavailableError as error:
            self.waiting_for = str(error)
            self._report(self.waiting_for)
            self._stopping.wait(_RETRY_S)
            return
        self.waiting_for = None
        if (outage := self._outage) and self._turned_s - outage.failed_s > _CALM_S:
            log.info("%s: running again after %.0f s", self.name, outage.failed_s - outage.began_s)
            self._outage = None
        if rest_s:
            self._stopping.wait(rest_s)

    def _report(self, cause: str) -> None:
        outage = self._outage = self._outage or _Outage(self._turned_s)
        now_s = outage.failed_s = time.monotonic()
        outage.last_cause = cause
        if cause not in outage.causes and len(outage.causes) < _CAUSES_LOGGED:
            outage.causes.add(cause)
            log.warning("%s: %s; trying again", self.name, cause)
        elif now_s - outage.logged_s > _REMIND_S:
            log.warning("%s: %s; trying for %.0f s now", self.name, cause, now_s - outage.began_s)
        else:
            return
        outage.logged_s = now_s
