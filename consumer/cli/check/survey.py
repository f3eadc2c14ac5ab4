"""All that some topics' events hold, as columns, whatever the settings map.

A few records are walked in Python, to learn which paths there are. The decoder's own code then
follows those paths through every record, so a column has just what a setting would find.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.cli.check import vocabulary
from consumer.cli.check.sample import Sample, TopicSample
from consumer.errors import InputError
from consumer.input.events import Events, Finder, Mask
from consumer.input.formats import Documents, Transcoder, whole_records
from consumer.input.rows import rewards_of
from consumer.input.scalars import BLOCKED, Positions, hashes, spellings
from consumer.input.schemas import Schemas, schemas_for
from consumer.kafka.port import Chunk
from consumer.kafka.records.values import Values
from consumer.settings import Settings
from consumer.settings.paths import RECORD, Match, Path, Paths, Side, parse_path, spell_path

Keys = NDArray[np.uint64]

MAX_RECORDS, MAX_BYTES = 100_000, 64 << 20  # of a topic
MAX_PATHS = 150
MAX_TYPES = 300

_EXAMPLES, _EXAMPLES_OF_TYPE, _MAX_EXAMPLE_BYTES = 300, 5, 256 << 10
_MAX_KEYS, _MAX_ITEMS, _MAX_DEPTH = 500, 50, 12  # that are walked
_RECORDS_AT_ONCE = 2_000
_ANY = 0  # as a step, it stands for every item of a list


class Columns:
    """Some events, with the values at each path."""

    def __init__(
        self,
        survey: Survey,
        each: Paths,
        paths: dict[Path, Path],
        records: NDArray[np.int64],
        positions: dict[Path, Positions],
    ) -> None:
        """`paths` gives for each the whole way from the record, which says more of its meaning."""
        self.survey, self.each, self.paths, self.records = survey, each, paths, records
        self.data, self._positions = survey.documents.data, positions
        self._keys: dict[Path, Keys] = {}

    def __len__(self) -> int:
        return len(self.records)

    def pick(self, mask: Mask) -> Columns:
        picked = {path: at[mask] for path, at in self._positions.items()}
        kept = {path: at for path, at in picked.items() if at.any()}
        paths = {path: whole for path, whole in self.paths.items() if path in kept}
        return Columns(self.survey, self.each, paths, self.records[mask], kept)

    def at(self, path: Path) -> Positions:
        return self._positions.get(path, np.zeros(len(self), np.int64))

    def keys(self, path: Path) -> Keys:
        """0 where the value is absent, or is a map or a list."""
        if path not in self._keys:
            self._keys[path] = hashes(self.data, self.at(path)).keys
        return self._keys[path]

    def have(self, paths: Paths) -> Mask:
        found: Mask = np.all([self.keys(path) != 0 for path in paths], axis=0)
        return found if paths else np.zeros(len(self), bool)

    def share(self, paths: Paths) -> float:
        return float(self.have(paths).mean()) if len(self) else 0.0

    def anything_at(self, path: Path) -> Mask:
        return self.at(path) > BLOCKED

    def texts(self, path: Path, most: int) -> list[str]:
        """Some of the values, from all over the sample."""
        at = self.at(path)[self.have((path,))]
        return spellings(self.data, at[:: len(at) // most + 1]) if len(at) else []

    def amounts(self, path: Path) -> NDArray[np.float64]:
        """As the decoder reads a reward, but NaN where there is none."""
        events = Events(self.data, self.records, {path: self.at(path)}, {})
        return np.where(self.have((path,)), rewards_of(events, path), np.nan)

    def groups(self, path: Path) -> dict[str, Mask]:
        """The events by their value, unless there are too many values for types."""
        keys = self.keys(path)
        values, firsts = np.unique(keys, return_index=True)
        if not 0 < len(values) <= MAX_TYPES:
            return {}
        names = spellings(self.data, self.at(path)[firsts])
        return {name: keys == value for name, value in zip(names, values, strict=True) if value}

    def named(self, field: str) -> list[Path]:
        """The paths whose names suit the field, likeliest first."""
        ranks = {path: self.rank(field, path) for path in self.paths}
        suited = [path for path, rank in ranks.items() if rank < vocabulary.UNSUITED]
        return sorted(suited, key=lambda path: (ranks[path], len(path), spell_path(path)))

    def rank(self, field: str, path: Path) -> int:
        return vocabulary.rank(field, self.paths.get(path, path))


class Survey:
    def __init__(
        self, topics: Sequence[TopicSample], schemas: Schemas, mapped: Collection[Path]
    ) -> None:
        """`mapped` are the paths of the settings, which are followed too."""
        self._schemas, self._mapped = schemas, mapped
        self._values: list[bytes | None] = []
        times_ms = [np.zeros(0, np.int64)]
        for chunk, first in (newest for topic in topics for newest in _newest(topic)):
            self._values += chunk.values[first:]
            times_ms.append(chunk.times_ms[first:])
        self.times_ms = np.concatenate(times_ms)  # by record
        self.documents = _transcode(self._values, schemas)
        self._leaves = Counter[Path]()
        self.long_lists: set[Path] = set()  # seen with several items that no label tells apart
        self._columns: dict[Paths, Columns] = {}
        self._walk(self.documents.records[:: len(self.documents.records) // _EXAMPLES + 1].tolist())

    def lists(self, field: str | None = None) -> list[Paths]:
        """What `each` may be: the lists round the paths that suit a field, or round any."""
        suited = [p for p in self._leaves if not field or vocabulary.suits(field, p)]
        return sorted(dict.fromkeys(map(_lists_round, suited)), key=len)

    def columns(self, each: Paths) -> Columns:
        if each not in self._columns:
            # A rare type of event, such as an order, has paths that the first examples lack.
            types = self._follow(each, lambda path: vocabulary.suits("type", path))
            for path in types.named("type"):
                for mask in types.groups(path).values():
                    self._walk(types.records[mask][-_EXAMPLES_OF_TYPE:].tolist())
            self._columns[each] = self._follow(each, lambda _: True)
        return self._columns[each]

    def _follow(self, each: Paths, is_wanted: Callable[[Path], bool]) -> Columns:
        paths = self._paths_under(each)
        wanted = [path for path, whole in paths.items() if is_wanted(whole)]
        wanted.sort(key=lambda path: not vocabulary.suits_any(paths[path]))
        paths = {path: paths[path] for path in wanted[:MAX_PATHS]}
        followed = {*paths, *self._mapped}
        events = Finder(each, followed).find(self.documents)
        positions = {path: events.at(path) for path in followed if events.have((path,))}
        return Columns(self, each, paths, events.records, positions)

    def _paths_under(self, each: Paths) -> dict[Path, Path]:
        levels: list[Path] = [()]
        for path in each:
            levels.append((*levels[-1], *path, _ANY))
        paths: dict[Path, Path] = {}
        for level in reversed(levels):
            for whole, _ in self._leaves.most_common():
                path = whole[len(level) :]
                lists = (whole[:i] for i in range(len(level), len(whole)) if whole[i] == _ANY)
                if path and whole[: len(level)] == level and self.long_lists.isdisjoint(lists):
                    is_hidden = path in paths and not level
                    paths.setdefault((RECORD, *path) if is_hidden else path, whole)
        return paths

    def _walk(self, records: Iterable[int]) -> None:
        values = [v for r in records if len(v := self._values[r] or b"") <= _MAX_EXAMPLE_BYTES]
        for record in whole_records(values, self._schemas) if values else ():
            for event in record[:_MAX_ITEMS] if isinstance(record, list) else [record]:
                self._leaves.update(filter(_can_be_written, self._leaves_of(event, ())))

    def _leaves_of(self, value: Any, path: Path) -> Iterator[Path]:
        if len(path) > _MAX_DEPTH:
            return
        if isinstance(value, dict):
            for key, inner in list(value.items())[:_MAX_KEYS]:
                if isinstance(key, str):
                    yield from self._leaves_of(inner, (*path, key))
        elif isinstance(value, list):
            items = [item for item in value[:_MAX_ITEMS] if isinstance(item, dict)]
            label = _label_of(items)
            if len(items) > 1 and not label:
                self.long_lists.add(path)
            for item in items:
                step = Match(label, item[label]) if label else _ANY
                rest = {key: inner for key, inner in item.items() if key != label}
                yield from self._leaves_of(rest, (*path, step))
        elif value is not None:
            yield path


class Surveys:
    """One for each set of topics, made when it is first asked for."""

    def __init__(self, settings: Settings, sample: Sample) -> None:
        self._sample, self._schemas = sample, schemas_for(settings)
        sides = [*map(settings.fields_of, settings.sides), Side()]
        keys = [field.name for field in fields(Side) if field.name not in ("each", "time_format")]
        self._mapped = {path for side in sides for key in keys for path in getattr(side, key)}
        self._mapped.update(map(settings.fields.path_of, settings.segment_by))
        self._made: dict[tuple[str, ...], Survey] = {}

    def of(self, topics: tuple[str, ...]) -> Survey:
        if topics not in self._made:
            samples = [self._sample.topics[topic] for topic in topics]
            self._made[topics] = Survey(samples, self._schemas, self._mapped)
        return self._made[topics]


def _label_of(items: Sequence[dict[Any, Any]]) -> str | None:
    """In a list that stands for a map, the key under which each item has its name."""
    for label, content in ("key", "value"), ("name", "value"), ("schema", "data"):
        if all(isinstance(item.get(label), str) and content in item for item in items):
            return label
    return None


@cache
def _can_be_written(path: Path) -> bool:
    with suppress(InputError):
        return parse_path(spell_path(path)) == path
    return False


def _lists_round(whole: Path) -> Paths:
    ends = [place for place, step in enumerate(whole) if step == _ANY]
    return tuple(whole[start + 1 : end] for start, end in zip([-1, *ends], ends, strict=False))


def _newest(topic: TopicSample) -> Iterator[tuple[Chunk, int]]:
    """Chunks, each with the first of its records that is surveyed."""
    for chunks in topic.partitions:
        records, room = (most // len(topic.partitions) + 1 for most in (MAX_RECORDS, MAX_BYTES))
        for chunk in reversed(chunks):
            sizes = Values.of(chunk.values).sizes[::-1]
            count = min(int(np.searchsorted(sizes.cumsum(), room)) + 1, len(sizes), records)
            yield chunk, len(sizes) - count
            records, room = records - count, room - int(sizes.sum())
            if min(records, room) <= 0:
                break


def _transcode(values: Sequence[bytes | None], schemas: Schemas) -> Documents:
    """A part at a time, since whole JSON takes many times its size as Python's objects."""
    transcoder = Transcoder(None, schemas)
    buffers, records, roots, size = [], [], [], 0
    for start in range(0, len(values) or 1, _RECORDS_AT_ONCE):
        part = transcoder.read(Values.of(values[start : start + _RECORDS_AT_ONCE]))
        buffers.append(part.data)
        records.append(part.records + start)
        roots.append(part.roots + size)
        size += len(part.data)
    return Documents(np.concatenate(buffers), np.concatenate(records), np.concatenate(roots), {})
