"""Runs a stage on a thread of its own, through outages, until it is stopped or cannot go on."""

import logging
import threading
import time
from collections.abc import Callable

from consumer.kafka.log import UnavailableError

log = logging.getLogger(__name__)

_RETRY_S = 0.25
_REMIND_S = 30.0
_STUCK_S = 90.0  # well above the longest chain of timeouts in one step


class Loop(threading.Thread):
    def __init__(
        self,
        name: str,
        step: Callable[[], object],
        close: Callable[[], None],
        stop: threading.Event,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.failure: BaseException | None = None
        self.waiting_for: str | None = None
        self._step, self._close, self._stopping = step, close, stop
        self._turned_s = self._logged_s = time.monotonic()

    @property
    def problem(self) -> str | None:
        still_s = time.monotonic() - self._turned_s
        return f"{self.name} has not moved for {still_s:.0f} s" if still_s > _STUCK_S else None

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
            self._step()
        except UnavailableError as error:
            if str(error) != self.waiting_for or self._turned_s - self._logged_s > _REMIND_S:
                log.warning("%s: %s; trying again", self.name, error)
                self._logged_s = self._turned_s
            self.waiting_for = str(error)
            self._stopping.wait(_RETRY_S)
        else:
            if self.waiting_for:
                log.info("%s: running", self.name)
            self.waiting_for = None
