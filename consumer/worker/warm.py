"""Compiles, or loads from the cache, every kernel that the worker runs."""

import struct

import msgpack
import numpy as np
from crc32c import crc32c

from consumer.core.events import Events
from consumer.core.experiment import Declaration, Rules
from consumer.core.progress import RecentTimes
from consumer.core.records import Declare
from consumer.core.shard import Shard
from consumer.core.sources import StreamTime
from consumer.input.avro import avro_to_msgpack
from consumer.input.avro_schema import compile_schema
from consumer.input.decoder import Decoder
from consumer.input.shape import Shape
from consumer.kafka.records.batches import Batches
from consumer.kafka.records.framing import Framer
from consumer.kafka.records.values import Values
from consumer.settings import Settings
from consumer.settings.paths import Fields, Side
from consumer.stored import blocks


def warm_up(settings: Settings | None = None) -> None:
    """Take one event all the way, so that no stage stops to compile while it holds partitions.

    Given settings, it leaves out the kernels that they have no use for.
    """
    has_registry = not settings or bool(settings.schema_registry)
    has_times = not settings or any(settings.fields_of(side).time for side in settings.sides)
    event = {"experiment": "e", "arm": "a", "at": "2027-01-01T00:00:00"}
    chunk = next(Framer().chunks(Batches(_batch(event)), 0))
    mapped = Side(impression_id=(("a",), ("b",)), time=(("at",),) if has_times else ())
    decoder = Decoder(Settings(fields=Fields(mapped)))
    rows = decoder.decode(chunk.values, chunk.times_ms, [0]).rows
    decoder.decode([b'{"reward": 1}'], chunk.times_ms, [1])
    if has_registry:
        avro_to_msgpack(compile_schema(['"int"'], Shape(None)), Values.of([b"\0"]))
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
