"""Finds the events in records, and where each one keeps its fields.

A record is one event, or a list of them. With `each`, such an event holds a list whose items are
the events instead. A path is then looked up in the item, and failing that in what lies round it.
"""

from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from consumer.core.native.packed import Bytes
from consumer.input.formats import Documents
from consumer.input.navigation import Routes, items
from consumer.input.scalars import ABSENT, BLOCKED, Positions
from consumer.settings.paths import RECORD, Path, Paths

Mask = NDArray[np.bool_]


class Events:
    """Some of a chunk's events, in order, and the faults that have been found in them."""

    def __init__(
        self,
        data: Bytes,
        records: NDArray[np.int64],
        fields: dict[Path, Positions],
        malformed: dict[int, str],
    ) -> None:
        self.data, self.records = data, records  # the index of each event's record
        self.refused: Mask = np.zeros(len(records), bool)
        self._fields, self._malformed = fields, malformed
        self._all_records = records
        self._picked: NDArray[np.intp] | None = None

    def __len__(self) -> int:
        return len(self.records)

    def pick(self, mask: Mask) -> Events:
        """Those of the mask, with none refused yet."""
        picked = None if np.count_nonzero(mask) == len(mask) else mask.nonzero()[0]
        records = self.records if picked is None else self.records[picked]
        events = Events(self.data, records, self._fields, self._malformed)
        events._all_records, events._picked = self.records, picked
        return events

    def have(self, paths: Paths) -> bool:
        """False if it is plain that no event has all of these."""
        return bool(paths) and all(map(self._fields.__contains__, paths))

    def at(self, path: Path) -> Positions:
        if path not in self._fields:
            return np.full(len(self), ABSENT)
        return self._fields[path] if self._picked is None else self._fields[path][self._picked]

    def refuse(self, wrong: Mask, reason: str) -> None:
        """A record keeps the first reason that it is given."""
        [indexes] = (wrong & ~self.refused).nonzero()
        if not len(indexes):
            return
        self.refused[indexes] = True
        records, firsts = np.unique(self.records[indexes], return_index=True)
        indexes = indexes[firsts] if self._picked is None else self._picked[indexes[firsts]]
        starts, ends = np.searchsorted(self._all_records, [records, records + 1])
        places, counts = (indexes - starts + 1).tolist(), (ends - starts).tolist()
        for record, place, count in zip(records.tolist(), places, counts, strict=True):
            which = f" (event {place} of {count} in the record)" if count > 1 else ""
            self._malformed.setdefault(record, reason + which)


class Finder:
    def __init__(self, each: Paths, paths: Collection[Path]) -> None:
        self._each = each
        self._paths = {path: _from_record(path) for path in paths}
        inner = [path for path in paths if _from_record(path) == path]
        # What to look for at each level: the record, then the items of each list.
        self._wanted = [[*map(_from_record, paths)], *([*inner] for _ in each)]
        for wanted, path in zip(self._wanted, each, strict=False):
            wanted.append(_from_record(path))
        self._routes = [Routes(wanted) for wanted in self._wanted]

    def paths_in_record(self) -> Iterator[Path]:
        """Every path that is followed, as seen from the record. Any item stands for all."""
        within: Path = ()
        for wanted, path in zip(self._wanted, chain(self._each, [()]), strict=True):
            yield from ((*within, *inner) for inner in wanted)
            within = (*within, *_from_record(path), 0)

    def find(self, documents: Documents) -> Events:
        data = documents.data
        owners, at = items(data, documents.roots)
        records = documents.records[owners]
        found = self._routes[0].follow(data, at)
        fields = {path: found[route] for path, route in self._paths.items() if route in found}
        for path, routes in zip(self._each, self._routes[1:], strict=True):
            if _from_record(path) not in found:
                break
            owners, at = items(data, found[_from_record(path)])
            records, found = records[owners], routes.follow(data, at)
            fields = {path: outer[owners] for path, outer in fields.items()}
            for field in found.keys() & self._paths.keys():
                inner, outer = found[field], fields.get(field, ABSENT)
                fields[field] = np.where(inner > BLOCKED, inner, np.maximum(inner, outer))
        return Events(data, records, fields, documents.malformed)


def _from_record(path: Path) -> Path:
    return path[1:] if len(path) > 1 and path[0] == RECORD else path
