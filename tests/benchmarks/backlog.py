"""The benchmarks' input: seeded events with UUID ids, 4% clicks and 1% repeats."""

import json
import time
import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial

import msgpack
import numpy as np
from kafka import codec

from producer_sim.batches import UNCOMPRESSED, Codec, Column, record_batches, uuids
from producer_sim.sender import Sender
from tests.support.producing import as_json, create_topics

ARMS = 10
CLICK_RATE = 0.04
REPEAT_RATE = 0.01
EVENTS_PER_MS = 50
CHUNK_EVENTS = 125_000
CODECS = {
    None: UNCOMPRESSED,
    "gzip": Codec(1, partial(codec.gzip_encode, compresslevel=1)),
    "snappy": Codec(2, codec.snappy_encode),
    "lz4": Codec(3, codec.lz4_encode),
    "zstd": Codec(4, codec.zstd_encode),
}
ID = "0" * 36
EVENT = np.dtype([("id", "u8", 2), ("time_ms", "i8"), ("slot", "i4"), ("click", "?")], align=True)

# The worker's settings for the shape "mapped".
MAPPING = {
    "fields_experiment": "properties.experiment_id",
    "fields_arm": "properties.variation_id",
    "fields_impression_id": "request.id,imp.id",
    "fields_type": "event",
    "fields_impression_types": "Viewed",
    "fields_click_types": "Clicked",
    "fields_time": "timestamp",
}


@dataclass(frozen=True)
class Backlog:
    """A smaller one holds the first events of a larger. Keyed, it is partitioned by experiment."""

    events: int
    experiments: int = 100
    partitions: int = 4
    keyed: bool = True
    shape: str = "msgpack"  # or "json", or "mapped": nested msgpack with a joined id and ISO times
    codec: str | None = None
    batch_bytes: int = 128 << 10

    @property
    def name(self):
        return f"backlog-{zlib.crc32(repr(self).encode()):08x}"

    @property
    def topics(self):
        return f"{self.name}.impressions", f"{self.name}.clicks"

    def first(self, events):
        return replace(self, events=min(events, self.events))

    def create_topics(self, address):
        create_topics(address, dict.fromkeys(self.topics, self.partitions))

    def write(self, address):
        """Send it to its topics. Returns {experiment: {arm: [impressions, clicks]}}."""
        with closing(Sender(address)) as sender:
            return self.generate(sender.send)

    def generate(self, send):
        start_ms = int(time.time() * 1000) - self.events // EVENTS_PER_MS
        random = np.random.default_rng(0)
        counts = np.zeros((self.experiments * ARMS, 2), np.int64)
        for done in range(0, self.events, CHUNK_EVENTS):
            size = min(CHUNK_EVENTS, self.events - done)
            events, distinct = self.draw(random, size, start_ms + done // EVENTS_PER_MS)
            np.add.at(counts, (distinct["slot"], distinct["click"].astype(int)), 1)
            for topic, batch, partition in self.batches(events, random):
                send(topic, batch, partition)
        return {
            f"experiment-{number}": {f"arm-{arm}": c for arm, c in enumerate(arms) if any(c)}
            for number, arms in enumerate(counts.reshape(-1, ARMS, 2).tolist())
            if np.any(arms)
        }

    def draw(self, random, size, start_ms):
        """Events in time order, and the same without repeats. Each click has its impression."""
        span_ms = max(1, size // EVENTS_PER_MS)
        repeats = round(size * REPEAT_RATE)
        impressions = np.zeros(round((size - repeats) / (1 + CLICK_RATE)), EVENT)
        impressions["id"] = random.integers(2**64, size=(len(impressions), 2), dtype=np.uint64)
        impressions["time_ms"] = start_ms + np.arange(len(impressions)) * span_ms // len(
            impressions
        )
        impressions["slot"] = random.integers(self.experiments * ARMS, size=len(impressions))
        clicked = random.choice(len(impressions), size - repeats - len(impressions), replace=False)
        clicks = impressions.take(clicked)
        clicks["click"] = True
        clicks["time_ms"] = random.integers(clicks["time_ms"], start_ms + span_ms)
        distinct = np.concatenate([impressions, clicks])
        events = np.concatenate([distinct, distinct.take(random.choice(len(distinct), repeats))])
        return events.take(np.argsort(events["time_ms"], kind="stable")), distinct

    def batches(self, events, random):
        """(topic, batch, partition) for all of the events."""
        heads, keys = _heads(self.shape, self.experiments), _keys(self.experiments)
        first_ms, last_ms = events["time_ms"][[0, -1]].tolist()
        times = range(first_ms, last_ms + 1)
        tails = [_encode(self.shape, 0, False, ms).partition(ID.encode())[2] for ms in times]
        tails = Column.of(tails)
        spread = events["slot"] // ARMS if self.keyed else random.integers(2**31, size=len(events))
        place = spread % self.partitions + self.partitions * events["click"]
        for number in np.unique(place).tolist():
            side, partition = divmod(number, self.partitions)
            own = events.compress(place == number)
            values = [
                heads.take(own["slot"] * 2 + side),
                uuids(*own["id"].T),
                tails.take(own["time_ms"] - first_ms),
            ]
            for batch in record_batches(
                values,
                own["time_ms"],
                keys=keys.take(own["slot"] // ARMS) if self.keyed else None,
                batch_bytes=self.batch_bytes,
                codec=CODECS[self.codec],
            ):
                yield self.topics[side], batch, partition

    def store(self, broker):
        """Put it on the broker. Returns the true counts, which the data folder keeps for reuse."""
        record = broker.data_dir / f"{self.name}.json"
        if not record.exists():
            self.create_topics(broker.address)
            one_record_batches = self.batch_bytes == 1
            counts = self._plant(broker) if one_record_batches else self.write(broker.address)
            record.write_text(json.dumps(counts))
        return json.loads(record.read_text())

    def _plant(self, broker):
        """Write the broker's log files directly: a request for each record takes minutes."""
        broker.stop()
        logs, offsets = {}, {}

        def append(topic, batch, partition):
            place = topic, partition
            if place not in logs:
                folder = broker.data_dir / "topics" / f"{topic}-{partition}"
                for index in folder.glob("*index"):
                    index.unlink()  # Kafka then checks the log and indexes it anew
                logs[place], offsets[place] = (folder / f"{0:020}.log").open("wb"), 0
            logs[place].write(offsets[place].to_bytes(8) + batch[8:])
            offsets[place] += 1

        counts = self.generate(append)
        for log in logs.values():
            log.close()
        broker.start()
        return counts


def _encode(shape, slot, click, time_ms):
    """What differs by arm comes before the id, and what differs by time comes after it."""
    experiment, arm = f"experiment-{slot // ARMS}", f"arm-{slot % ARMS}"
    user = f"u-{time_ms * 7919 % 10**8:08}"
    if shape == "mapped":
        event = {
            "event": "Clicked" if click else "Viewed",
            "properties": {"experiment_id": experiment, "variation_id": arm},
            "request": {"id": ID},
            "imp": {"id": "1"},
            "user_id": user,
            "timestamp": datetime.fromtimestamp(time_ms / 1000, UTC).isoformat("T", "milliseconds"),
        }
    else:
        event = {"experiment": experiment} | ({} if click else {"arm": arm})
        event |= {"impression_id": ID, "user_id": user, "ts": time_ms}
    return as_json(event) if shape == "json" else msgpack.packb(event)


@cache
def _heads(shape, experiments):
    kinds = [(slot, click) for slot in range(experiments * ARMS) for click in (False, True)]
    return Column.of([_encode(shape, *kind, 0).partition(ID.encode())[0] for kind in kinds])


@cache
def _keys(experiments):
    return Column.of([f"experiment-{number}".encode() for number in range(experiments)])
