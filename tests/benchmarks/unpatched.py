"""`ucb`, with one patch to kafka-python turned off: `unpatched PATCH run`."""

import sys
import time

import numpy as np
from kafka.net.selector import NetworkSelector

from consumer.__main__ import main
from consumer.kafka import tuned
from consumer.kafka.internals import fetching, frames
from consumer.kafka.internals.manager import LastingManager
from consumer.kafka.internals.sockets import BulkReadingManager
from consumer.kafka.port import Chunk
from consumer.kafka.reader import ALL_RECORDS
from consumer.kafka.writer import Producer

CHUNK_RECORDS = 8_192


def own_thread():
    def fetch(consumer, timeout_s):
        """The library's `poll`, less the group's upkeep, as in the patched one."""
        records, is_idle = consumer._fetcher.fetch_records(ALL_RECORDS, timeout_ms=1000 * timeout_s)
        if is_idle:
            time.sleep(min(timeout_s, 0.1))
        return records

    NetworkSelector.hand_over = lambda loop: None
    tuned.EventLoop, tuned.SteppedProducer = NetworkSelector, Producer
    fetching.fetch = fetch


def bulk_reads():
    LastingManager._build_transport = BulkReadingManager.__base__._build_transport


def one_copy():
    frames._Frame = frames.parser.KafkaBytes


def raw_batches():
    def chunks(records):
        for start in range(0, len(records), CHUNK_RECORDS):
            some = records[start : start + CHUNK_RECORDS]
            offsets, times_ms = np.array([(each.offset, each.timestamp) for each in some]).T.copy()
            yield Chunk(offsets, times_ms, [each.value for each in some], some[-1].offset + 1)

    def yield_chunks(consumer):
        consumer.yields_chunks = True

    def fetch(consumer, timeout_s, records=fetching.fetch):
        fetched = records(consumer, timeout_s)
        if hasattr(consumer, "yields_chunks"):
            return {partition: [chunks(each)] for partition, each in fetched.items()}
        return fetched

    tuned.yield_chunks, fetching.fetch = yield_chunks, fetch


TURN_OFF = {"nothing": lambda: None} | {
    each.__name__: each for each in (own_thread, bulk_reads, one_copy, raw_batches)
}

if __name__ == "__main__":
    TURN_OFF[sys.argv.pop(1)]()
    sys.exit(main())
