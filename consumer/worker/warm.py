"""Compiles, or loads from the cache, every kernel that the worker runs."""

import struct

import msgpack
import numpy as np
from crc32c import crc32c

from consumer.core.events import Events
from consumer.core.experiment import Declaration, Rules
from consumer.core.ids import join_ids
from consumer.core.progress import RecentTimes
from consumer.core.records import Declare
from consumer.core.shard import Shard
from consumer.core.sources import StreamTime
from consumer.input.events import Decoder
from consumer.input.times import parse_times
from consumer.kafka.records.batches import Batches
from consumer.kafka.records.framing import Framer
from consumer.settings.paths import Fields
from consumer.stored import blocks


def warm_up() -> None:
    """Take one event all the way, so that no stage stops to compile while it holds partitions."""
    chunk = next(Framer().chunks(Batches(_batch({"experiment": "e", "arm": "a"})), 0))
    decoder = Decoder(Fields(), None)
    rows = decoder.decode(chunk.values, chunk.times_ms, [0]).rows
    join_ids([rows["key"].copy(), rows["key"].copy()])
    parse_times([""])
    times = RecentTimes(1)
    times.add(rows.repeat(3), 0, 0)
    watermark = times.watermark(0)
    events = Events(decoder.experiments.known, decoder.arms.known, rows)
    shard = Shard(Rules())
    for _, record in blocks.split(events, [("", 1)], np.zeros(3, np.int16), 1, 0):
        shard.apply(blocks.decode(record))
    shard.advance(StreamTime(watermark, {}, None))
    shard.join.impressions.expire(0)
    for declaration in (
        Declaration(("a", "b"), "ucb1"),
        Declaration(("a",), holdout=0.1, watch=("g",)),
    ):
        shard.apply(Declare("e", declaration))
        shard.count(events, 0)
        shard.decide("e", "", 0, 0)


def _batch(event: dict[str, str]) -> bytes:
    value: bytes = msgpack.packb(event)
    record = bytes([0, 0, 0, 1, 2 * len(value)]) + value + b"\0"
    checked = (
        struct.pack(">hiqqqhii", 0, 0, 0, 0, -1, -1, -1, 1) + bytes([2 * len(record)]) + record
    )
    return struct.pack(">qiibI", 0, 9 + len(checked), 0, 2, crc32c(checked)) + checked
