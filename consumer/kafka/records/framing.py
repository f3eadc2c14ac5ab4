"""Record batches to columns of offsets, times and values, with no Python object for a record.

The bytes come from users' producers and Numba checks no bounds, so every length is checked here.
A batch is read whole or not at all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from consumer.core.limits import MAX_BATCH_BYTES, MAX_DEAD_LETTER_BYTES
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.kafka.port import Chunk, Unreadable
from consumer.kafka.records.batches import (
    CHECKED_FROM,
    CODEC_MASK,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    Batches,
)
from consumer.kafka.records.compression import Bytes, decompress
from consumer.kafka.records.values import NULL, Values

CHUNK_BYTES = 1 << 20  # or one record; this bounds the events that a chunk can hold
_GROUP_BYTES = 4 << 20  # compressed batches are expanded about this much at a time

_BODY = np.dtype(
    [(name, "i8") for name in ("start", "end", "count", "base_offset", "last_offset", "time_ms")]
    + [("fixed_time", "?"), ("sound", "?")],
    align=True,
)
_RECORD = np.dtype([(name, "i8") for name in ("offset", "time_ms", "start", "size")])
_MIN_RECORD_BYTES = 7
_NONE = np.zeros(0, np.int64)


class Framer:
    """Its chunks share one buffer, so finish with one fetch before starting on the next."""

    def __init__(self) -> None:
        self._expanded: Bytes = np.empty(_GROUP_BYTES + MAX_BATCH_BYTES, np.uint8)

    def chunks(
        self, batches: Batches, from_offset: int, aborted: Iterable[tuple[int, int]] = ()
    ) -> Iterator[Chunk]:
        """At least one chunk. The last ends after the last batch."""
        committed = batches.committed(aborted)
        # Markers and aborted records give no events, but they are there.
        passed_firsts = batches.headers["base_offset"][~committed]
        passed_lasts = batches.last_offsets[~committed]
        start = from_offset
        for chunk in self._read(batches, committed, from_offset):
            if chunk.next_offset - start == len(chunk.values):
                yield chunk
            else:
                near = slice(*np.searchsorted(passed_lasts, [start, chunk.next_offset]))
                gaps = _gaps(chunk, start, passed_firsts[near], passed_lasts[near])
                yield replace(chunk, gaps=gaps)
            start = chunk.next_offset

    def _read(
        self, batches: Batches, committed: NDArray[np.bool_], from_offset: int
    ) -> Iterator[Chunk]:
        end_offset = max(from_offset, int(batches.last_offsets[-1]) + 1)
        wanted = np.flatnonzero(committed & (batches.last_offsets >= from_offset))
        bodies = _bodies(batches, wanted)
        faults = _checksum_faults(batches, wanted)
        bodies["sound"][list(faults)] = False

        codecs = batches.headers["attributes"][wanted] & CODEC_MASK
        for first, last, data in self._groups(batches.data, bodies, codecs, faults):
            records = _walk(data, bodies[first:last], from_offset)
            for index in (first + np.flatnonzero(~bodies["sound"][first:last])).tolist():
                # Everything before the unreadable batch goes first, to keep offsets in order.
                body, batch = bodies[index], wanted[index]
                before = np.searchsorted(records["offset"], body["base_offset"])
                yield from _cut(data, records[:before])
                records = records[before:]
                raw = batches.data[batches.starts[batch] : batches.ends[batch]]
                unreadable = Unreadable(
                    max(batches.first_offset(batch), from_offset),
                    int(body["last_offset"]),
                    faults.get(index, "its records do not fit their lengths"),
                    raw[: MAX_DEAD_LETTER_BYTES + 1].tobytes(),
                )
                yield Chunk(_NONE, _NONE, [], unreadable.last_offset + 1, [unreadable])
            yield from _cut(data, records)
        yield Chunk(_NONE, _NONE, [], end_offset)

    def _groups(
        self, data: Bytes, bodies: Table, codecs: NDArray[np.int16], faults: dict[int, str]
    ) -> Iterator[tuple[int, int, Bytes]]:
        """Ranges of bodies, each with the plain bytes that they now point into."""
        if not codecs.any():
            yield 0, len(bodies), data
            return
        plain = self._expanded.view()
        plain.flags.writeable = False
        starts, ends = bodies["start"], bodies["end"]
        first = used = 0
        for index, codec in enumerate(codecs.tolist()):
            body = data[starts[index] : ends[index]]
            room = self._expanded[used : used + MAX_BATCH_BYTES]
            starts[index] = used
            try:
                if index not in faults:
                    used += decompress(codec, body, room)
            except ValueError as error:
                limit = f"{MAX_BATCH_BYTES >> 20} MiB"
                faults[index] = f"it is damaged, or expands to more than {limit}: {error}"
                bodies["sound"][index] = False
            ends[index] = used
            if used >= _GROUP_BYTES or index == len(bodies) - 1:
                yield first, index + 1, plain
                first, used = index + 1, 0


def _gaps(
    chunk: Chunk, start: int, passed_firsts: NDArray[np.int64], passed_lasts: NDArray[np.int64]
) -> list[tuple[int, int]]:
    """The chunk's offsets that lie in no record, and in no batch that was passed or unreadable."""
    unreadable = np.array([batch[:2] for batch in chunk.unreadable], np.int64).reshape(-1, 2)
    # The ranges do not overlap, so their two ends can be sorted apart.
    firsts = np.concatenate([chunk.offsets, passed_firsts, unreadable[:, 0], [chunk.next_offset]])
    lasts = np.concatenate([[start - 1], chunk.offsets, passed_lasts, unreadable[:, 1]])
    gap_firsts = np.sort(lasts, kind="stable") + 1
    counts = np.sort(firsts, kind="stable") - gap_firsts
    return list(zip(gap_firsts[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))


def _bodies(batches: Batches, wanted: NDArray[np.intp]) -> Table:
    headers = batches.headers.take(wanted)
    bodies = np.empty(len(wanted), _BODY)
    bodies["start"], bodies["end"] = batches.starts[wanted] + HEADER_BYTES, batches.ends[wanted]
    bodies["count"], bodies["base_offset"] = headers["count"], headers["base_offset"]
    bodies["last_offset"] = batches.last_offsets[wanted]
    bodies["fixed_time"] = fixed = headers["attributes"] & LOG_APPEND_TIME != 0
    bodies["time_ms"] = np.where(fixed, headers["max_time_ms"], headers["base_time_ms"])
    bodies["sound"] = True
    return bodies


def _checksum_faults(batches: Batches, wanted: NDArray[np.intp]) -> dict[int, str]:
    current = batches.current[wanted]
    spans = map(
        slice,
        (batches.starts[wanted] + CHECKED_FROM).tolist(),
        batches.ends[wanted].tolist(),
        strict=True,
    )
    checked = map(batches.data.data.__getitem__, spans)
    # From no seed, and keeping the GIL: getting it back takes longer than a batch's checksum.
    checksums = np.fromiter(map(crc32c, checked, repeat(0), repeat(0)), np.uint32)
    wrong = np.flatnonzero(~current | (checksums != batches.headers["crc"][wanted]))
    return {
        index: "its checksum is wrong" if current[index] else "its format predates Kafka 0.11"
        for index in wrong.tolist()
    }


def _cut(data: Bytes, records: Table) -> Iterator[Chunk]:
    ends = records["start"] + np.maximum(records["size"], 0)
    first = 0
    while first < len(records):
        start = records["start"][first]
        last = max(first + 1, int(np.searchsorted(ends, start + CHUNK_BYTES)))
        part = records[first:last]
        # A copy, since `data` may be the buffer that the next batches expand into.
        held = data[start : ends[last - 1]].copy()
        values = Values(held, part["start"] - start, np.maximum(part["size"], NULL))
        yield Chunk(part["offset"], part["time_ms"], values, int(part["offset"][-1]) + 1)
        first = last


@kernel
def varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A zigzag integer and the position after it, which is past `end` if it is cut short."""
    bits = 0
    for i in range(min(10, end - at)):
        byte = data[np.uint64(at + i)]
        bits |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return (bits >> 1 & (1 << 63) - 1) ^ -(bits & 1), at + i + 1
    return 0, end + 1


@kernel
def _walk(data: Bytes, bodies: Table, from_offset: int) -> Table:
    """The records of the sound bodies. Clears `sound` on those that turn out not to be."""
    capacity = 0
    for b in range(len(bodies)):
        body = bodies[b]
        body.sound &= 0 <= body.count * _MIN_RECORD_BYTES <= body.end - body.start
        capacity += body.count if body.sound else 0
    records = np.empty(capacity, _RECORD)

    count = 0
    for b in range(len(bodies)):
        body = bodies[b]
        before, at, previous = count, body.start, body.base_offset - 1
        for _ in range(body.count if body.sound else 0):
            length, at = varint(data, at, body.end)
            body.sound = 0 < length <= body.end - at
            if not body.sound:
                break
            end = at + length
            time_delta, at = varint(data, at + 1, end)  # after the unused attributes
            offset_delta, at = varint(data, at, end)
            key_size, at = varint(data, at, end)
            size, at = varint(data, at + min(max(key_size, 0), length), end)
            offset = body.base_offset + offset_delta
            body.sound = at < end and size < end - at and previous < offset <= body.last_offset
            if not body.sound:
                break
            if offset >= from_offset:
                record = records[count]
                record.offset, record.start, record.size = offset, at, size
                record.time_ms = body.time_ms + (0 if body.fixed_time else time_delta)
                count += 1
            at, previous = end, offset
        body.sound &= at == body.end
        count = count if body.sound else before
    return records[:count]
