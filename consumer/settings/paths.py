"""Where in an event each field is found: the `[fields]` table of the settings."""

import json
import zlib
from dataclasses import asdict, dataclass

Path = tuple[str, ...]  # keys, from the outermost map inwards


@dataclass(frozen=True)
class Side:
    """The paths for impressions or for clicks. The values at several paths are joined."""

    experiment: tuple[Path, ...] = (("experiment",),)
    arm: tuple[Path, ...] = (("arm",),)
    impression_id: tuple[Path, ...] = (("impression_id",),)
    reward: tuple[Path, ...] = (("reward",),)
    holdout: tuple[Path, ...] = (("holdout",),)
    type: tuple[Path, ...] = (("type",),)
    time: tuple[Path, ...] = ()  # with none, the record's timestamp


@dataclass(frozen=True)
class Fields:
    impressions: Side = Side()
    clicks: Side = Side()
    impression_types: frozenset[str] = frozenset({"impression"})
    click_types: frozenset[str] = frozenset({"click"})
    # The user set `type` or its values, so they also filter the topics that are not mixed.
    typed: bool = False

    def checksum(self) -> int:
        """The same in every process that has these fields."""
        return zlib.crc32(json.dumps(asdict(self), default=sorted).encode())
