"""The soak's traffic. Its time is its own, so an outage delays events but never reorders them."""

import threading
import time
from collections import defaultdict
from contextlib import closing, suppress

import msgpack
import numpy as np

from consumer import UcbError
from producer_sim.batches import Column, record_batches
from producer_sim.sender import Sender

EXPERIMENTS, ARMS = 24, 5
PARTITIONS = {"impressions": 6, "clicks": 4}
WINDOW_MS, GRACE_MS = 10_000, 4_000
STEP_MS = 200
START_MS = 1_700_000_000_000

_MOST_STEPS_AT_ONCE = 15  # they are shuffled together, so less than the grace period
_FIRST_ID = 10**11  # so that all have twelve digits
_EVENT = np.dtype([("id", "i8"), ("time_ms", "i8"), ("slot", "i4"), ("click", "?")], align=True)
_HEADS = Column.of(
    [
        msgpack.packb({"experiment": f"e{e}", "arm": f"a{a}", "impression_id": None})[:-1]
        for e in range(EXPERIMENTS)
        for a in range(ARMS)
    ]
)
_NO_ID, _TWELVE_DIGITS, _MALFORMED = range(3)
_ID_TAGS = Column.of([b"\xc0", b"\xac", b"\xc1"])


class Load:
    def __init__(self, address, name, events_per_second, seed):
        self.sent = 0
        self._address, self._name = address, name
        self._per_step = events_per_second * STEP_MS // 1000
        self._random = np.random.default_rng(seed)
        self._due = defaultdict(list)
        self._stopping = threading.Event()

    def stop(self):
        self._stopping.set()

    def run(self):
        with closing(Sender(self._address)) as sender:
            began_s, step = time.monotonic(), 0
            while not self._stopping.wait(began_s + step * STEP_MS / 1000 - time.monotonic()):
                due = int((time.monotonic() - began_s) * 1000 / STEP_MS) - step
                steps = range(step, step + min(max(due, 0) + 1, _MOST_STEPS_AT_ONCE))
                self._send(sender, np.concatenate([self._draw(each) for each in steps]))
                step = steps.stop
            self._send(sender, self._closing(step))

    def _draw(self, step):
        random = self._random
        shown = np.zeros(self._per_step * 9 // 10, _EVENT)
        shown["id"] = _FIRST_ID + step * len(shown) + np.arange(len(shown))
        # Only these would show a double count: the others would be dropped as repeats.
        shown["id"][random.random(len(shown)) < 0.2] = 0
        shown["time_ms"] = START_MS + step * STEP_MS + random.integers(STEP_MS, size=len(shown))
        shown["slot"] = random.integers(EXPERIMENTS * ARMS, size=len(shown))

        clicks = random.choice(shown, len(shown) // 10)  # some impressions get two
        clicks["click"] = True
        clicks["time_ms"] += random.integers(WINDOW_MS * 5 // 4, size=len(clicks))
        steps = (clicks["time_ms"] - START_MS) // STEP_MS
        for due in np.unique(steps).tolist():
            self._due[due].append(clicks[steps == due])

        shown = shown[random.random(len(shown)) > 0.01]  # their clicks are orphans
        events = np.concatenate([shown, *self._due.pop(step, [])])
        return np.concatenate([events, random.choice(events, len(events) // 50)])

    def _closing(self, step):
        """Events so much later that every click still waiting for its impression expires."""
        events = np.zeros(1_000, _EVENT)
        events["time_ms"] = START_MS + step * STEP_MS + 10 * WINDOW_MS
        events["click"] = np.arange(len(events)) % 2
        return events

    def _send(self, sender, events):
        for click, (side, partitions) in enumerate(PARTITIONS.items()):
            ours = self._random.permutation(events[events["click"] == click])
            for partition, rows in enumerate(np.array_split(ours, partitions)):
                for batch in record_batches(self._values(rows), rows["time_ms"]):
                    _deliver(sender, f"{self._name}.{side}", batch, partition)
                self.sent += len(rows)

    def _values(self, rows):
        tags = np.where(rows["id"], _TWELVE_DIGITS, _NO_ID)
        tags[self._random.random(len(rows)) < 0.0002] = _MALFORMED
        digits = rows["id"][:, None] // 10 ** np.arange(11, -1, -1) % 10 + ord("0")
        ids = Column.full(digits.astype(np.uint8)).only(tags == _TWELVE_DIGITS)
        return [_HEADS.take(rows["slot"]), _ID_TAGS.take(tags), ids]


def _deliver(sender, *batch):
    """On a busy machine the cluster can take longer to come back than a sender waits."""
    for _ in range(3):
        with suppress(UcbError):
            return sender.send(*batch)
    return sender.send(*batch)
