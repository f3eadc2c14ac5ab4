"""The soak's traffic. Its time is its own, so an outage delays events but never reorders them.

The seed chooses the experiments, their ids, and how far the second impression topic runs behind.
A record's timestamp is true. Its `time`, which the workers go by, is that of the device's clock.
"""

import threading
import time
from collections import defaultdict
from contextlib import closing, suppress

import msgspec
import numpy as np

from consumer import UcbError
from producer_sim.batches import Column, record_batches
from producer_sim.sender import Sender
from tests.faults.soaking.naming import Naming
from tests.faults.soaking.shop import ShopLoad

PARTITIONS = {"impressions": 6, "late-impressions": 2, "clicks": 4}
WINDOW_MS, GRACE_MS = 10_000, 4_000
STEP_MS = 200
START_MS = 1_700_000_000_000  # so long ago that no clock is fast enough to show the future

_PROMPT, _LATE, _CLICKS = range(len(PARTITIONS))
_HOUR_MS = 3_600_000
_CLOCK_ERRORS_MS = _HOUR_MS * np.array([-24, -24, -8, -3, 2, 9, 24, 24])
# In one window of three, so 2% in all. Were they steady, time would never leap with ids pending.
_WRONG_CLOCKS = 0.06
_BURST = 8  # impressions that a device with a wrong clock sends in a row
_MOST_STEPS_AT_ONCE = 15  # they are shuffled together, so less than the grace period
_CLOSING_EVENTS = 5_000  # in each partition: more than a worker looks back on to tell its time
_NO_ID = -1
_EVENT = np.dtype(
    [
        ("topic", "i8"),
        ("slot", "i8"),  # an experiment's arm
        ("number", "i8"),  # of the impression within its experiment, from which its id is made
        ("time_ms", "i8"),
        ("clock_error_ms", "i8"),
        ("place", "f8"),  # among the events that are sent together; those of a burst share one
    ]
)


class Load:
    def __init__(self, address, name, events_per_second, seed):
        self.sent = 0
        self._address, self._name = address, name
        self._per_step = events_per_second * STEP_MS // 1000
        self._random = np.random.default_rng(seed)
        self._naming = Naming(self._random)
        self._lag_steps = self._random.integers(3, 7) * WINDOW_MS // STEP_MS
        self._due = defaultdict(list)
        self.shop = ShopLoad(seed, START_MS, self._per_step // 40, WINDOW_MS, GRACE_MS)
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
                self._send_shop(sender, self.shop.until(START_MS + step * STEP_MS, STEP_MS))
            for later in sorted(self._due):
                self._send(sender, np.concatenate(self._due[later]))
            self._send_shop(sender, self.shop.rest())
            closing_events = self._closing(step)
            self._send(sender, closing_events)
            closing_ms = int(closing_events["time_ms"][0])
            self._send_shop(sender, self.shop.closing(closing_ms, _CLOSING_EVENTS))

    def _draw(self, step):
        random = self._random
        shown = self._impressions(step)

        clicks = self._clicks(shown)
        steps = (clicks["time_ms"] - START_MS) // STEP_MS
        for due in np.unique(steps).tolist():
            self._due[due].append(clicks[steps == due])

        shown = shown[random.random(len(shown)) > 0.01]  # their clicks are orphans
        self._due[step + self._lag_steps].append(shown[shown["topic"] == _LATE])
        events = np.concatenate([shown[shown["topic"] == _PROMPT], *self._due.pop(step, [])])
        repeats = random.choice(events, len(events) // 50)
        repeats["place"] = random.random(len(repeats))
        return np.concatenate([events, repeats])

    def _impressions(self, step):
        random, count = self._random, self._per_step * 9 // 10
        shown = np.zeros(count, _EVENT)
        shown["topic"] = np.where(random.random(count) < 0.1, _LATE, _PROMPT)
        shown["slot"], shown["number"] = self._naming.draw(count)
        # Only these would show a double count: the others would be dropped as repeats.
        shown["number"][random.random(count) < 0.2] = _NO_ID
        shown["time_ms"] = START_MS + step * STEP_MS + random.integers(STEP_MS, size=count)
        shown["place"] = random.random(count)
        in_spell = step * STEP_MS // WINDOW_MS % 3 == 1
        for device in range(random.binomial(count // _BURST, _WRONG_CLOCKS * in_spell)):
            burst = shown[device * _BURST :][:_BURST]
            burst["clock_error_ms"] = random.choice(_CLOCK_ERRORS_MS)
            burst["topic"], burst["place"] = burst["topic"][0], burst["place"][0]
        return shown

    def _clicks(self, shown):
        """A device clicks all of its burst at once, or none of it. Some click twice."""
        places, devices = np.unique(shown["place"], return_inverse=True)
        rounds = []
        for share in 0.05, 0.05:
            clicking = self._random.random(len(places)) < share
            delays_ms = self._random.integers(WINDOW_MS * 5 // 4, size=len(places))
            clicks = shown.copy()
            clicks["topic"] = _CLICKS
            clicks["time_ms"] += delays_ms[devices]
            rounds.append(clicks[clicking[devices]])
        return np.concatenate(rounds)

    def _closing(self, step):
        """Events later than any clock, so that every click still without an impression expires."""
        topics = np.repeat(range(len(PARTITIONS)), list(PARTITIONS.values()))
        events = np.zeros(_CLOSING_EVENTS * len(topics), _EVENT)
        events["topic"], events["number"] = topics.repeat(_CLOSING_EVENTS), _NO_ID
        events["time_ms"] = START_MS + step * STEP_MS + _CLOCK_ERRORS_MS.max() + _HOUR_MS
        return events

    def _send(self, sender, events):
        events = events[events["place"].argsort()]
        for number, (topic, partitions) in enumerate(PARTITIONS.items()):
            ours = np.array_split(events[events["topic"] == number], partitions)
            for partition, rows in enumerate(ours):
                if len(rows):
                    for batch in record_batches([self._values(rows)], rows["time_ms"]):
                        _deliver(sender, f"{self._name}.{topic}", batch, partition)
                self.sent += len(rows)

    def _send_shop(self, sender, partitions):
        for (topic, partition), events in partitions.items():
            values = Column.of([msgspec.json.encode(event) for event in events])
            for batch in record_batches([values], np.array([event["time"] for event in events])):
                _deliver(sender, f"{self._name}.{topic}", batch, partition)
            self.sent += len(events)

    def _values(self, rows):
        events = self._naming.spell(rows["slot"], rows["number"])
        times_ms = (rows["time_ms"] + rows["clock_error_ms"]).tolist()
        values = [
            msgspec.msgpack.encode(event | {"time": time_ms})
            for event, time_ms in zip(events, times_ms, strict=True)
        ]
        for row in np.flatnonzero(self._random.random(len(rows)) < 0.0002):
            values[row] = values[row][:-3]
        return Column.of(values)


def _deliver(sender, *batch):
    """On a busy machine the cluster can take longer to come back than a sender waits."""
    for _ in range(3):
        with suppress(UcbError):
            return sender.send(*batch)
    return sender.send(*batch)
