"""A client's event loop, turned by the thread that waits on it.

kafka-python gives each client a thread, and handing a request to it and the answer back costs more
than the request. Here that thread only stands by: it takes over when the caller asks it to, or has
been away for a while, so heartbeats and retries go on whatever the caller does.
"""

import selectors
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka.net.selector import NetworkSelector

_AWAY_S = 0.25  # well within a heartbeat's interval
_SHARING_S = 0.001


class EventLoop(NetworkSelector):  # type: ignore[misc]
    def __init__(self, **configs: Any) -> None:
        super().__init__(**configs)
        self._turning = threading.Lock()
        self._turner: threading.Thread | None = None
        self._longest_wait_s: float | None = None
        self._callers: list[None] = []  # one for each that has the loop or is waiting for it
        self._has_stood_by = self._was_woken = False
        self._back_by_s = 0.0
        self._handed_over = threading.Event()

    @contextmanager
    def borrowed(self, longest_wait_s: float | None = None) -> Iterator[None]:
        """Meanwhile the client's own thread keeps out, and no turn waits longer than this."""
        self._callers.append(None)
        try:
            self.wakeup()
            with self._turn(longest_wait_s):
                yield
        finally:
            self._back_by_s = time.monotonic() + _AWAY_S
            self._callers.pop()

    def catch_up(self) -> None:
        """While it is borrowed: do all that can be done without waiting."""
        while self._ready or self._selector.select(0):
            self._poll_once(0)

    @property
    def is_writing(self) -> bool:
        return any(key.events & selectors.EVENT_WRITE for key in self._selector.get_map().values())

    def hand_over(self) -> None:
        """Let the client's own thread carry on at once."""
        self._back_by_s = 0.0
        self._handed_over.set()

    def stand_by(self, step: Callable[[], None]) -> None:
        """For the client's own thread: take a step, once no caller wants the loop."""
        self._has_stood_by = True
        while self._callers or time.monotonic() < self._back_by_s:
            self._handed_over.wait(_AWAY_S)
            self._handed_over.clear()
        with self._turn(None):
            # Whoever found nobody to wake may want the loop, or want this thread to stop.
            was_woken, self._was_woken = self._was_woken, False
            if not (was_woken or self._callers):
                step()

    def run(self, coro: Any, *args: Any) -> Any:
        if self._io_thread in (None, threading.current_thread()):
            return super().run(coro, *args)
        future = self.call_soon_with_future(coro, *args)
        while not future.is_done:
            if self._callers:  # that one turns the loop for both, and may take far longer
                time.sleep(_SHARING_S)
                continue
            with self.borrowed():
                self.poll(future=future)
        if future.failed():
            raise future.exception
        return future.value

    def wakeup(self) -> None:
        """With a system call only if another thread may be waiting on the sockets."""
        self._was_woken = True
        if not self._has_stood_by or self._turner not in (None, threading.current_thread()):
            super().wakeup()

    def stop(self, timeout_ms: int | None = None) -> None:
        self.hand_over()
        super().stop(timeout_ms)

    def _poll_once(self, timeout: float | None = None) -> None:
        poll = super()._poll_once
        if threading.current_thread() is self._io_thread:
            self.stand_by(lambda: poll(timeout))
        else:
            poll(min((s for s in (timeout, self._longest_wait_s) if s is not None), default=None))

    @contextmanager
    def _turn(self, longest_wait_s: float | None) -> Iterator[None]:
        with self._turning:
            self._turner, self._longest_wait_s = threading.current_thread(), longest_wait_s
            try:
                yield
            finally:
                self._turner = None
