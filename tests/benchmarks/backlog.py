"""The benchmarks' input: seeded events with UUID ids, 4% clicks and 1% repeats."""

import json
import time
import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import msgpack
import numpy as np
from kafka import codec

from producer_sim.batches import UNCOMPRESSED, Codec, Column, record_batches, uuids
from producer_sim.sender import Sender
from tests.benchmarks.shapes import ID, SHAPES
from tests.support.producing import create_topics

ARMS = 10
CLICK_RATE = 0.04
REPEAT_RATE = 0.01
HELD_MS = 35 * 60_000  # the default window and grace
CHUNK_EVENTS = 125_000
CODECS = {
    None: UNCOMPRESSED,
    "gzip": Codec(1, partial(codec.gzip_encode, compresslevel=1)),
    "snappy": Codec(2, codec.snappy_encode),
    "lz4": Codec(3, codec.lz4_encode),
    "zstd": Codec(4, codec.zstd_encode),
}
EVENT = np.dtype([("id", "u8", 2), ("time_ms", "i8"), ("slot", "i4"), ("click", "?")], align=True)


@dataclass(frozen=True)
class Backlog:
    """A smaller one holds the first events of a larger. Keyed, it is partitioned by experiment."""

    events: int
    experiments: int = 100
    partitions: int = 4
    keyed: bool = True
    shape: str = "msgpack"  # a key of SHAPES
    codec: str | None = None
    batch_bytes: int = 128 << 10
    events_per_ms: int = 50

    @property
    def name(self):
        return f"backlog-{zlib.crc32(repr(self).encode()):08x}"

    @property
    def topics(self):
        return f"{self.name}.impressions", f"{self.name}.clicks"

    @property
    def held(self):
        """How many ids must be held at once."""
        return min(self.events, self.events_per_ms * HELD_MS)

    def first(self, events):
        return replace(self, events=min(events, self.events))

    def create_topics(self, address):
        create_topics(address, dict.fromkeys(self.topics, self.partitions))

    def write(self, address):
        """Send it to its topics. Returns {experiment: {arm: [impressions, clicks]}}."""
        with closing(Sender(address)) as sender:
            return self.generate(sender.send)

    def generate(self, send):
        start_ms = int(time.time() * 1000) - self.events // self.events_per_ms
        random = np.random.default_rng(0)
        counts = np.zeros((self.experiments * ARMS, 2), np.int64)
        for done in range(0, self.events, CHUNK_EVENTS):
            size = min(CHUNK_EVENTS, self.events - done)
            events, distinct = self.draw(random, size, start_ms + done // self.events_per_ms)
            np.add.at(counts, (distinct["slot"], distinct["click"].astype(int)), 1)
            for topic, batch, partition in self.batches(events, random):
                send(topic, batch, partition)
        if not SHAPES[self.shape].counts:
            return self._close(send)
        return {
            f"experiment-{number}": {f"arm-{arm}": c for arm, c in enumerate(arms) if any(c)}
            for number, arms in enumerate(counts.reshape(-1, ARMS, 2).tolist())
            if np.any(arms)
        }

    def _close(self, send):
        """One good event after the bad ones of each partition shows when they have been read."""
        value = Column.of([msgpack.packb({"experiment": "last", "arm": "a"})])
        [batch] = record_batches([value], np.array([int(time.time() * 1000)]))
        for topic, partition in product(self.topics, range(self.partitions)):
            send(topic, batch, partition)
        return {"last": {"a": [self.partitions] * 2}}

    def draw(self, random, size, start_ms):
        """Events in time order, and the same without repeats. Each click has its impression."""
        span_ms = max(1, size // self.events_per_ms)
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
            if (longest := SHAPES[self.shape].events_a_record) > 1:
                values, lasts = _as_lists(values, longest)
                own = own.take(lasts)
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
    names = f"experiment-{slot // ARMS}", f"arm-{slot % ARMS}"
    return SHAPES[shape].encode(SHAPES[shape].event(*names, click, time_ms))


def _as_lists(values, longest):
    """The columns of records that each list so many events, and the last event of each."""
    count = len(values[0].lengths)
    firsts = np.arange(0, count, longest)
    sizes = np.minimum(longest, count - firsts)
    columns = [Column.full((0x90 + sizes).astype(np.uint8)[:, np.newaxis])]
    for place in range(longest):
        rows = np.minimum(firsts + place, count - 1)
        columns += [column.take(rows).only(place < sizes) for column in values]
    return columns, firsts + sizes - 1


@cache
def _heads(shape, experiments):
    kinds = [(slot, click) for slot in range(experiments * ARMS) for click in (False, True)]
    return Column.of([_encode(shape, *kind, 0).partition(ID.encode())[0] for kind in kinds])


@cache
def _keys(experiments):
    return Column.of([f"experiment-{number}".encode() for number in range(experiments)])
