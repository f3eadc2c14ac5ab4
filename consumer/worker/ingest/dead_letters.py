"""Sends the records that are no events to the dead-letter topic, in batches."""

from collections.abc import Sequence

import numpy as np

from consumer.core.limits import MAX_DEAD_LETTER_BYTES, MAX_RECORD_BYTES
from consumer.core.records import Source
from consumer.kafka.port import Partition, Records
from consumer.kafka.records.encoding import most_bytes
from consumer.kafka.records.values import Values
from consumer.worker.clock import Clock
from consumer.worker.ingest.occasional import OccasionalWarning
from consumer.worker.ingest.outbox import Outbox


class DeadLetters:
    def __init__(self, topic: str, outbox: Outbox, clock: Clock) -> None:
        self._topic, self._outbox = topic, outbox
        self._warning = OccasionalWarning(clock)

    def send(
        self,
        origin: Partition,
        source: Source,
        offsets: Sequence[int],
        reasons: Sequence[str],
        values: Values,
    ) -> None:
        count, digits = len(offsets), [b"%d" % offset for offset in offsets]
        codes = {reason: code for code, reason in enumerate(dict.fromkeys(reasons))}
        distinct = Values.of([reason.encode(errors="replace") for reason in codes])
        headers = {
            "reason": distinct[np.fromiter(map(codes.__getitem__, reasons), np.int64, count)],
            "topic": Values.repeated(origin.topic.encode(), count),
            "partition": Values.repeated(b"%d" % origin.partition, count),
            "offset": Values.of(digits),
        }
        # A compacted topic refuses a record with no key, and keeps only one record of each key.
        keys = Values.of(list(map(f"{source}/".encode().__add__, digits)))
        kept = Values(values.data, values.starts, np.minimum(values.sizes, MAX_DEAD_LETTER_BYTES))
        letters = Records(keys, kept, headers)

        ends, is_cut, first = most_bytes(letters).cumsum(), values.sizes > kept.sizes, 0
        while first < count:
            start = ends[first - 1] if first else 0
            last = int(np.searchsorted(ends, start + MAX_RECORD_BYTES))
            cuts = np.flatnonzero(is_cut[first:last])  # each goes alone, as it has one more header
            last = first + max(1, int(cuts[0])) if len(cuts) else last
            batch = letters.part(slice(first, last))
            if is_cut[first]:
                batch = batch._replace(headers={**batch.headers, "truncated": Values.of([b"true"])})
            self._outbox.send_unordered(Partition(self._topic, 0), batch, ends[last - 1] - start)
            first = last
        self._warning.log(
            "%s offset %d went to %s: %r", origin, offsets[0], self._topic, reasons[0]
        )
