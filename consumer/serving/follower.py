"""The thread that keeps a `DecisionClient` supplied, through outages and resets."""

import encodings.idna  # noqa: F401 (sockets import it late, which a fork could catch half done)
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from consumer.core.decision import Decision
from consumer.errors import UcbError
from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.port import UnavailableError
from consumer.serving.feed import Feed

log = logging.getLogger(__name__)

POLL_S = 0.2
REST_S = 0.05  # a fetch costs far more than a decision, and takes the GIL from requests
RETRY_S = 1.0
REFUSED_RETRY_S = 10.0
RECONNECT_AFTER_S = 10.0  # the brokers may have moved, and only a new connection would find them
STOP_TIMEOUT_S = 2.0  # the thread may be waiting for an absent broker; then it ends by itself


class Follower:
    def __init__(self, servers: tuple[str, ...], kafka: Mapping[str, Any], topic: str) -> None:
        self.decisions: dict[str, Decision] = {}
        self.problem: str | None = "not connected yet"
        self.pid = os.getpid()
        self.heirs: dict[int, Follower] = {}  # by process id
        self._servers, self._kafka, self._topic = servers, kafka, topic
        self._ready = False
        self._failing_since_s: float | None = None
        self._waited_out = threading.Event()  # ready, or never to be
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def heir(self) -> Follower:
        """For a forked child. It serves what the parent knew until it has read for itself."""
        heir = Follower(self._servers, self._kafka, self._topic)
        heir.decisions = self.decisions
        return heir

    def start(self, owner: object) -> None:
        """Follow until `stop`, or until nothing refers to `owner`."""
        alive = weakref.ref(owner)

        def wanted() -> bool:
            return alive() is not None and not self._stopping.is_set()

        thread = threading.Thread(target=self._run, args=[wanted], name="ucb-client", daemon=True)
        try:
            thread.start()
            self._thread = thread
        except RuntimeError as error:
            self._report(str(error))

    def wait_ready(self, timeout_s: float | None) -> bool:
        if self._thread:
            self._waited_out.wait(timeout_s)
        return self._ready

    def stop(self) -> None:
        self._stopping.set()
        self._waited_out.set()
        if self._thread:
            self._thread.join(STOP_TIMEOUT_S)

    def _run(self, wanted: Callable[[], bool]) -> None:
        while wanted():
            try:
                with (
                    closing(KafkaCluster(self._servers, self._kafka)) as cluster,
                    closing(Feed(cluster, self._topic)) as feed,
                ):
                    while wanted():
                        self._poll(feed)
            except Exception as error:  # whatever it is, a fresh connection is the best remedy
                self._report(str(error) if isinstance(error, UcbError) else repr(error))
                passing = isinstance(error, UnavailableError)
                self._stopping.wait(RETRY_S if passing else REFUSED_RETRY_S)

    def _poll(self, feed: Feed) -> None:
        try:
            read = feed.poll(POLL_S)
        except UnavailableError as error:
            self._failing_since_s = self._failing_since_s or time.monotonic()
            if time.monotonic() - self._failing_since_s > RECONNECT_AFTER_S:
                self._failing_since_s = None
                raise
            self._report(str(error))
            self._stopping.wait(RETRY_S)
            return
        if feed.problem:
            self._report(feed.problem)
            self._stopping.wait(RETRY_S)
        elif feed.caught_up:
            self.decisions, self.problem, self._ready = feed.decisions, None, True
            self._failing_since_s = None
            self._waited_out.set()
            if read:
                self._stopping.wait(REST_S)

    def _report(self, problem: str) -> None:
        # The detail in brackets changes from one retry to the next.
        if problem.partition(" (")[0] != (self.problem or "").partition(" (")[0]:
            log.warning("no new decisions: %s", problem)
        self.problem = problem
