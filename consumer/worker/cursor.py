"""How far ingest has come in one input partition, and how that is stored with its offset."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from consumer.core.commands import Progress, Source
from consumer.core.limits import MAX_TIME_MS
from consumer.core.progress import SIDES, UNKNOWN, Tracks, new_tracks, progress_ms
from consumer.kafka.log import Commit

_Time = Annotated[int, Meta(ge=UNKNOWN, le=MAX_TIME_MS)]
_Track = tuple[_Time, _Time, _Time]


class _Metadata(Struct):
    epoch: str
    source: Source
    tracks: tuple[_Track, _Track]


@dataclass
class Cursor:
    source: Source
    sides: tuple[int, ...]
    offset: int | None = None  # the next to read; None if nobody has read the partition
    tracks: Tracks = field(default_factory=new_tracks)

    def resume(self, commit: Commit, epoch: str) -> None:
        try:
            stored = msgspec.json.decode(commit.metadata, type=_Metadata)
        except msgspec.DecodeError:  # an operator has set the offset
            self.offset = commit.offset
            return
        # An offset in an earlier topic of this name, or for an earlier journal, means nothing.
        if (stored.epoch, stored.source) == (epoch, self.source):
            self.offset, self.tracks = commit.offset, np.array(stored.tracks, np.int64)

    def commit(self, epoch: str) -> Commit:
        assert self.offset is not None
        metadata = _Metadata(epoch, self.source, self.tracks.tolist())
        return Commit(self.offset, msgspec.json.encode(metadata).decode())

    def lift(self, times_ms: NDArray[np.int64]) -> None:
        for side in self.sides:
            self.tracks[side, 0] = max(self.tracks[side, 0], times_ms[side])

    def progress(self) -> Progress:
        times_ms = {SIDES[side]: progress_ms(self.tracks, side) for side in self.sides}
        return Progress(self.offset, times_ms)

    @property
    def front_ms(self) -> int:
        """The time of the events being read now, or UNKNOWN."""
        return int(max(self.tracks[0, 0], self.tracks[1, 0]))
