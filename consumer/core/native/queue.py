"""A queue of entries that can be searched by key.

Entries are numbered as they come and stored in pages. Each links to the one before it in its
hash bucket, and a search stops at the tail. So dropping the oldest entries only moves the tail,
growing copies no entry, and a snapshot shares the pages. Keys may repeat.

Once added, an entry changes only in its link, which is no part of the state, and its flags, which
are the low byte of `packed`.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.native.memory import prefetch, record_at
from consumer.core.native.pages import on_huge_pages

# Every entry starts with these fields.
ENTRY = np.dtype([("key", "u8"), ("packed", "i8"), ("due_s", "u4"), ("link", "u4")])
GONE = 4  # the flag of an entry that only waits for the tail to pass it

# Kernels see a queue as this one record, which costs no reference counting to pass around.
Handle = Any
HANDLE = np.dtype(
    [
        (field, "i8")
        for field in ("tail", "head", "gone", "entry_size", "page_bits", "first_page", "pages")
    ]
    + [("limit", "i8"), ("buckets", "i8"), ("bucket_mask", "u8")]
)
_ADDRESS = np.dtype([("value", "i8")])
_BUCKET = np.dtype([("newest", "u4")])  # the low bits of an entry's number

_MIN_BUCKETS = 1 << 10
# An index this large would take most of a second to rebuild, so it is filled further first: to
# just over the default `max_pending`.
_HUGE_BUCKETS, _HUGE_LOAD = 1 << 25, 1.5
_SAMPLE = 64
_SWEEP_STEP = 1 << 20  # bounds the pause that one sweep causes


@kernel
def address(queue: Handle, number: int) -> Any:
    page = (number >> queue.page_bits) - queue.first_page
    start = record_at(_ADDRESS, queue.pages + 8 * page).value
    return start + (number & (1 << queue.page_bits) - 1) * queue.entry_size


@kernel
def _bucket(queue: Handle, key: np.uint64) -> Any:
    return queue.buckets + 4 * np.int64(key & queue.bucket_mask)


@kernel
def entry(queue: Handle, number: int) -> Any:
    """The first fields of the entry with this number."""
    return record_at(ENTRY, address(queue, number))


@kernel
def _match(queue: Handle, key: np.uint64, number: int) -> int:
    while number >= queue.tail:
        candidate = entry(queue, number)
        if candidate.key == key and not candidate.packed & GONE:
            return number
        number -= 1 + candidate.link
    return 0


@kernel
def _newest_in_bucket(queue: Handle, key: np.uint64) -> Any:
    # After 2**32 entries a stale bucket may point into another chain, where no key will match.
    last = queue.head - 1
    return last - (last - record_at(_BUCKET, _bucket(queue, key)).newest & 0xFFFFFFFF)


@kernel
def newest(queue: Handle, key: np.uint64) -> int:
    """The number of the newest entry with this key, or 0."""
    return _match(queue, key, _newest_in_bucket(queue, key))


@kernel
def older(queue: Handle, number: int) -> int:
    """The number of the next older entry with the same key, or 0."""
    current = entry(queue, number)
    return _match(queue, current.key, number - 1 - current.link)


@kernel
def prefetch_searches(queue: Handle, keys: NDArray[np.uint64]) -> None:
    """Load what a search for each key will read: its bucket, and then the first two entries.

    These cache misses cost more than all the rest of a search. In short loops they overlap.
    """
    if queue.head == queue.tail:
        return
    for key in keys:
        prefetch(_bucket(queue, key))
    for key in keys:
        prefetch(address(queue, max(_newest_in_bucket(queue, key), queue.tail)))
    for key in keys:
        number = max(_newest_in_bucket(queue, key), queue.tail)
        prefetch(address(queue, max(number - 1 - entry(queue, number).link, queue.tail)))


@kernel
def _link(queue: Handle, number: int) -> None:
    added = entry(queue, number)
    bucket = record_at(_BUCKET, _bucket(queue, added.key))
    added.link = number - 1 - bucket.newest & 0xFFFFFFFF
    bucket.newest = number & 0xFFFFFFFF


@kernel
def append(queue: Handle, key: np.uint64, packed: int, due_s: int) -> int:
    """Add an entry, for which `reserve` has made room. Returns its number."""
    added = entry(queue, queue.head)
    added.key, added.packed, added.due_s = key, packed, due_s
    _link(queue, queue.head)
    queue.head += 1
    return int(queue.head - 1)


@kernel
def discard(queue: Handle, number: int) -> None:
    entry(queue, number).packed |= GONE
    queue.gone += 1


@kernel
def _link_from(handle: Table, start: int) -> None:
    queue = handle[0]
    for number in range(start, queue.head):
        prefetch(_bucket(queue, entry(queue, min(number + 24, queue.head - 1)).key))
        _link(queue, number)


@kernel
def _count_spent(handle: Table, now_s: int) -> tuple[int, int]:
    """How many of the oldest entries are spent, and how many in a sample of the rest."""
    queue = handle[0]
    start = queue.tail
    while start < queue.head and _spent(entry(queue, start), now_s):
        start += 1
    stuck = 0
    for i in range(_SAMPLE if start < queue.head else 0):
        stuck += _spent(entry(queue, start + (queue.head - start) * i // _SAMPLE), now_s)
    return start - queue.tail, stuck


@kernel
def _spent(held: Any, now_s: int) -> bool:
    return bool(held.due_s < now_s or held.packed & GONE)


@dataclass(frozen=True)
class FrozenQueue:
    """A queue as it once was, for the price of a byte an entry."""

    runs: deque[tuple[Table, NDArray[np.uint8]]]

    def drain(self, size: int) -> Iterator[Table]:
        """The entries, oldest first, at most `size` at a time. Their links mean nothing."""
        while self.runs:
            run, flags = self.runs.popleft()
            for start in range(0, len(run), size):
                entries = run[start : start + size].copy()
                entries["packed"] = entries["packed"] & ~0xFF | flags[start : start + size]
                yield entries


class Queue:
    def __init__(self, dtype: np.dtype[Any], page_bits: int = 18) -> None:
        self.dtype = dtype
        self.handle = np.zeros(1, HANDLE)
        self._fields = self.handle[0]
        self._fields["tail"] = self._fields["head"] = 1  # 0 means "no entry"
        self._fields["entry_size"] = dtype.itemsize
        self._fields["page_bits"] = page_bits
        self._page_size = 1 << page_bits
        self._pages: deque[Table] = deque()
        self._rebuild_index(0)

    def __getstate__(self) -> NoReturn:
        """A copy would hold the addresses of this one's pages."""
        raise TypeError("an engine cannot be copied or pickled; give a new one the events")

    def __len__(self) -> int:
        """Entries that take up room, gone or not."""
        return int(self._fields["head"] - self._fields["tail"])

    @property
    def live(self) -> int:
        return len(self) - int(self._fields["gone"])

    def reserve(self, count: int) -> None:
        end = self._fields["limit"] = int(self._fields["head"]) + count
        missing = end // self._page_size + 1 - int(self._fields["first_page"]) - len(self._pages)
        if missing > 0:
            self._pages.extend(on_huge_pages(self._page_size, self.dtype) for _ in range(missing))
            self._publish_pages()
        load = _HUGE_LOAD if len(self._buckets) >= _HUGE_BUCKETS else 1
        if len(self) + count > load * len(self._buckets):
            self._rebuild_index(len(self) + count)

    def extend(self, entries: Table) -> None:
        self.reserve(len(entries))
        head = int(self._fields["head"])
        copied = 0
        for run in self._runs(head, head + len(entries)):
            run[:] = entries[copied : copied + len(run)]
            copied += len(run)
        self._fields["head"] += len(entries)
        self._fields["gone"] += np.count_nonzero(entries["packed"] & GONE)
        _link_from(self.handle, head)

    def oldest(self, count: int) -> list[Table]:
        tail = int(self._fields["tail"])
        return list(self._runs(tail, tail + min(count, len(self))))

    def pop(self, count: int) -> list[Table]:
        """Remove the oldest entries, and return them in runs."""
        runs = self.oldest(count)
        for run in runs:
            self._fields["tail"] += len(run)
            if self._fields["gone"]:
                self._fields["gone"] -= np.count_nonzero(run["packed"] & GONE)
        while self._fields["first_page"] < self._fields["tail"] // self._page_size:
            self._pages.popleft()
            self._fields["first_page"] += 1
            self._publish_pages()
        if len(self._buckets) > max(16 * len(self), 256 * _MIN_BUCKETS):
            self._rebuild_index(2 * len(self))
        return runs

    def expire(self, now_s: int, spare: int = 0) -> list[Table]:
        """Remove entries that are due before `now_s` or gone, and return them in runs.

        The newest `spare` entries stay in any case.
        """
        if len(self) <= spare:
            return []
        leading, stuck = _count_spent(self.handle, now_s)
        expired = self.pop(min(leading, len(self) - spare))
        # Entries with a long window, or a time far ahead, must not keep the rest for ever.
        if stuck > _SAMPLE // 4:
            for run in self.pop(min(_SWEEP_STEP, len(self) - spare)):
                spent = (run["due_s"] < now_s) | (run["packed"] & GONE != 0)
                expired.append(run[spent])
                self.extend(run[~spent])
        return expired

    def widened(self, dtype: np.dtype[Any]) -> Queue:
        """The same entries, with more fields. They are moved, so that no page is held twice."""
        wider = Queue(dtype, int(self._fields["page_bits"]))
        wider._rebuild_index(len(self))
        for page_runs in iter(lambda: self.pop(self._page_size), []):
            for run in page_runs:
                entries = np.zeros(len(run), dtype)
                entries[list(self.dtype.names or ())] = run
                wider.extend(entries)
        return wider

    def freeze(self) -> FrozenQueue:
        runs = self.oldest(len(self))
        return FrozenQueue(deque((run, run["packed"].astype(np.uint8)) for run in runs))

    def _runs(self, start: int, end: int) -> Iterator[Table]:
        while start < end:
            page, at = divmod(start, self._page_size)
            run = self._pages[page - int(self._fields["first_page"])][at : at + end - start]
            start += len(run)
            yield run

    def _publish_pages(self) -> None:
        self._addresses = np.array([page.ctypes.data for page in self._pages], np.int64)
        self._fields["pages"] = self._addresses.ctypes.data

    def _rebuild_index(self, capacity: int) -> None:
        self._buckets = on_huge_pages(1 << max(capacity, _MIN_BUCKETS).bit_length(), _BUCKET)
        self._fields["buckets"] = self._buckets.ctypes.data
        self._fields["bucket_mask"] = len(self._buckets) - 1
        _link_from(self.handle, int(self._fields["tail"]))
