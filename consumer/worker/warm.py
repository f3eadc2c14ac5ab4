"""Compiles, or loads from the cache, every kernel that the worker runs.

One event is taken all the way, so that no stage stops to compile while it holds partitions. Numba
compiles on one core, so on a first start this module also runs as a second process, which puts the
policy in the cache meanwhile.
"""

import logging
import os
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from subprocess import DEVNULL, PIPE, Popen

import msgpack
import numpy as np
from crc32c import crc32c
from numba.core.event import install_recorder

from consumer.core.events import Events
from consumer.core.experiment import Declaration, Rules
from consumer.core.native import jit
from consumer.core.progress import RecentTimes
from consumer.core.records import Declare
from consumer.core.shard import Shard
from consumer.core.sources import StreamTime
from consumer.input.avro import avro_to_msgpack
from consumer.input.avro_schema import compile_schema
from consumer.input.decoder import Decoder
from consumer.input.shape import Shape
from consumer.kafka.port import Chunk
from consumer.kafka.records.batches import Batches
from consumer.kafka.records.framing import Framer
from consumer.kafka.records.values import Values
from consumer.settings import Settings
from consumer.settings.paths import Fields, Side
from consumer.stored import blocks

log = logging.getLogger(__name__)


def warm_up(settings: Settings | None = None) -> None:
    """Given settings, it leaves out the kernels that they have no use for."""
    event = {"experiment": "e", "arm": "a", "at": "2027-01-01T00:00:00"}
    with install_recorder("numba:compile") as compilations:
        batches = Batches(_batch(event))
    is_first_start = bool(compilations.buffer)

    def progress(step: str) -> None:
        log.log(logging.INFO if is_first_start else logging.DEBUG, "compiling, %s", step)

    with ExitStack() as meanwhile:
        if is_first_start and not jit.uncached:
            meanwhile.enter_context(_compiling_policy())
        progress("1 of 3: the decoder")
        events = _decode(next(Framer().chunks(batches, 0)), settings)
        progress("2 of 3: the join")
        _count(events)
        progress("3 of 3: the policy")
    _decide()
    if not settings or settings.segment_by:
        _decide_by_segment(events)


@contextmanager
def _compiling_policy() -> Iterator[None]:
    """What that process does not finish, this one compiles itself, so its errors are not wanted."""
    command = [sys.executable, "-P", "-m", __name__]
    with Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL) as process:
        yield
        process.wait()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _decode(chunk: Chunk, settings: Settings | None) -> Events:
    has_times = not settings or any(settings.fields_of(side).time for side in settings.sides)
    mapped = Side(impression_id=(("a",), ("b",)), time=(("at",),) if has_times else ())
    decoder = Decoder(Settings(fields=Fields(mapped)))
    rows = decoder.decode(chunk.values, chunk.times_ms, [0]).rows
    decoder.decode([b'{"reward": 1}'], chunk.times_ms, [1])
    if not settings or settings.schema_registry:
        avro_to_msgpack(compile_schema(['"int"'], Shape(None)), Values.of([b"\0"]))
    return Events(decoder.experiments.known, decoder.arms.known, rows)


def _count(events: Events) -> None:
    times = RecentTimes(1)
    times.add(events.rows.repeat(3), 0, 0)
    shard = Shard(Rules())
    shard.apply(Declare("e", Declaration(("a",), watch=("g",))))
    for _, record in blocks.split(events, [("", 1)], np.zeros(3, np.int16), 1, 0):
        shard.apply(blocks.decode(record))
    shard.advance(StreamTime(times.watermark(0), {}, None))
    shard.join.impressions.expire(0)


def _decide() -> None:
    shard = Shard(Rules())
    for declaration in Declaration(("a", "b"), "ucb1"), Declaration(("a",), holdout=0.1):
        shard.apply(Declare("e", declaration))
        shard.decide("e", "", 0, 0)


def _decide_by_segment(events: Events) -> None:
    shard = Shard(Rules())
    shard.apply(Declare("e", Declaration(("a", "b"), segment_by=("device",))))
    shard.count(replace(events, contexts=[("phone",)], attributes=["device"]), 0)
    shard.count(replace(events, rows=events.rows.repeat(3)), 0)
    shard.decide("e", "", 0, 0)


def _batch(event: dict[str, str]) -> bytes:
    value: bytes = msgpack.packb(event)
    record = bytes([0, 0, 0, 1, 2 * len(value)]) + value + b"\0"
    checked = (
        struct.pack(">hiqqqhii", 0, 0, 0, 0, -1, -1, -1, 1) + bytes([2 * len(record)]) + record
    )
    return struct.pack(">qiibI", 0, 9 + len(checked), 0, 2, crc32c(checked)) + checked


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _decide()
