"""`ucb run`: the threads, the signals and the HTTP port around a `Worker`."""

import atexit
import dataclasses
import gc
import logging
import os
import signal
import sys
import threading
import time

from consumer.core.native import jit
from consumer.kafka.internals.frames import copy_responses_once
from consumer.kafka.tuned import TunedCluster
from consumer.monitor.http import serve
from consumer.monitor.view import View
from consumer.settings import Settings
from consumer.worker.clock import Clock
from consumer.worker.loop import Loop
from consumer.worker.warm import warm_up
from consumer.worker.worker import Worker

log = logging.getLogger(__name__)

_FEED_WAIT_S = 5.0  # the feed only waits for Kafka, and its error may be half a minute in coming
_SHUTDOWN_S = 5.0  # nothing is lost by not waiting, so an outage does not hold up an exit


class _Threaded(Worker):
    def __init__(self, cluster: TunedCluster, settings: Settings) -> None:
        super().__init__(cluster, settings, Clock())
        self.stop = threading.Event()
        self.warm = False
        self.loops = [
            Loop("decide", self._warm_then_decide, self.close_decide, self.stop),
            Loop("ingest", self.step_ingest, self.close_ingest, self.stop),
            Loop("feed", self.step_feed, self.close_feed, self.stop),
        ]

    def view(self) -> View:
        view = super().view()
        stuck = (loop.problem for loop in self.loops if self.warm)
        outages = (loop.outage for loop in self.loops)
        unanswered = "Kafka does not answer" if self.loops[-1].still_s > _FEED_WAIT_S else None
        return dataclasses.replace(
            view,
            problem=next(filter(None, stuck), view.problem),
            outage=next(filter(None, outages), unanswered),
            waiting_for=view.waiting_for and (self.loops[0].waiting_for or view.waiting_for),
        )

    def _warm_then_decide(self) -> float:
        if not self.warm:
            self._warm_up()
        return 0.0 if self.stop.is_set() else self.step_decide()

    def _warm_up(self) -> None:
        log.info("loading compiled code; the first start on a machine takes half a minute")
        if jit.uncached:
            log.warning(
                "no folder is both writable and private, so every start compiles again; "
                "set NUMBA_CACHE_DIR to one that is"
            )
        warm_up(self._settings)
        gc.freeze()  # Numba's many objects would make every full collection slow
        self.warm = True


def run(settings: Settings) -> None:
    """Returns on SIGTERM or SIGINT, and raises if a stage cannot go on."""
    # A stage gives up the GIL at each system call, and by default may wait 5 ms to get it back.
    sys.setswitchinterval(0.001)
    copy_responses_once()
    worker = _Threaded(TunedCluster(settings.bootstrap_servers, settings.kafka), settings)
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: worker.stop.set())

    with serve(settings.http, worker) as (host, port):
        log.info("live page and metrics at http://%s:%d/", host, port)
        for loop in worker.loops:
            loop.start()
        worker.stop.wait()
        log.info("stopping")
        deadline_s = time.monotonic() + (_SHUTDOWN_S if worker.warm else 0.0)
        for loop in worker.loops:
            loop.join(max(0.0, deadline_s - time.monotonic()))
    failure = next((loop.failure for loop in worker.loops if loop.failure), None)
    if any(loop.is_alive() for loop in worker.loops):
        # Python's own teardown would wait for Kafka again, or pull Numba from under a thread.
        atexit.register(os._exit, 1 if failure else 0)
    if failure:
        raise failure
