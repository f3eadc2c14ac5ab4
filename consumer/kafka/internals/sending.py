"""A producer whose caller takes the steps of the library's sender thread.

That thread only stands by, as event_loop.py explains.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from consumer.kafka.internals.event_loop import EventLoop
from consumer.kafka.port import Headers, Partition
from consumer.kafka.writer import ClosingProducer, Producer

log = logging.getLogger(__name__)

_TURN_S = 0.1


class SteppedProducer(Producer):
    def __init__(self, client: ClosingProducer) -> None:
        super().__init__(client)
        self._loop: EventLoop = client._sender._client._net
        self._step = client._sender.run_once
        self._make_sender_stand_by()

    def send(self, at: Partition, value: bytes | None, key: bytes | None, headers: Headers) -> Any:
        if self._client._metadata.partitions_for_topic(at.topic) is None:
            self._loop.hand_over()  # the library is about to wait for its own thread
        return super().send(at, value, key, headers)

    def push(self) -> None:
        with self._stepping(0):
            self._loop.catch_up()  # a partition's next batch waits for the last one's answer
            self._step()
            self._loop.catch_up()
            is_unfinished = self._client._accumulator.has_undrained() or self._loop.is_writing
        if not self.failed and is_unfinished:
            self._loop.hand_over()

    def wait(self, future: Any) -> None:
        deadline_s = time.monotonic() + self._timeout_s
        while not (future.is_done or self.failed or time.monotonic() > deadline_s):
            with self._stepping(_TURN_S):
                if not future.is_done:
                    self._step()

    def close(self, timeout_s: float) -> None:
        self._loop.hand_over()
        super().close(timeout_s)

    @contextmanager
    def _stepping(self, longest_wait_s: float) -> Iterator[None]:
        try:
            with self._loop.borrowed(longest_wait_s):
                yield
        except Exception as error:  # the library's thread would survive it, so the stage must too
            log.warning("replacing a Kafka producer, which failed with %s", type(error).__name__)
            self.fail()

    def _make_sender_stand_by(self) -> None:
        standing_by = threading.Event()

        def stand_by() -> None:
            standing_by.set()
            self._loop.stand_by(self._step)

        self._client._sender.run_once = stand_by
        self._loop.wakeup()
        standing_by.wait()
