"""Which path holds an event's time, and in which format. The record's timestamp is the judge."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from consumer.cli.check.findings import FEW, MANY, Finding, Problem
from consumer.cli.check.kinds import Draft
from consumer.core.experiment import DAY_MS, HOUR_MS, IMPRESSIONS, MINUTE_MS
from consumer.input.times import Times
from consumer.settings.paths import Path, spell_path

_EVENTS = 400
_MAX_LAG_MS = 10 * 365 * DAY_MS
_DATES = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y"]
_CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S %z", "%H:%M", "%I:%M:%S %p"]
_FORMATS = [
    "",  # an epoch time, or ISO 8601
    *("%Y%m%d%H%M%S", "%Y%m%d%H%M%S%f", "%Y%m%d%H%M", "%Y%m%d%H", "%y%m%d%H%M%S", "%y%m%d%H"),
    *(f"{date} {clock}" for date in _DATES for clock in _CLOCKS),
    *("%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S GMT", "%a, %d %b %Y %H:%M:%S %z"),
    "%a %b %d %H:%M:%S %z %Y",
]


class Clock(NamedTuple):
    lag_ms: float  # from an event's time to its record's, usually
    path: Path
    format: str
    # Many events were sent at other delays, as in a backfill, so timestamps do not tell their time.
    is_uneven: bool
    is_coarse: bool  # it gives whole hours, or days


class Clocks:
    """Each side's clock: the one that is mapped, if it can be read, or else the likeliest."""

    def __init__(self, drafts: Mapping[str, Draft], grace_ms: int) -> None:
        self._drafts = {name: draft for name, draft in drafts.items() if len(draft.events)}
        self._clocks: dict[str, Clock] = {}
        self._misread: list[str] = []
        for name, draft in self._drafts.items():
            if clock := self._mapped(name, draft, grace_ms) or _find_clock(draft, grace_ms):
                self._clocks[name] = clock

    @property
    def is_backfilled(self) -> bool:
        """The records' timestamps do not tell the events' times."""
        return any(clock.is_uneven for clock in self._clocks.values())

    def findings(self) -> Iterator[Finding]:
        for name, clock in self._clocks.items():
            path = spell_path(clock.path)
            if name in self._misread:
                yield Problem(f"`{path}` of {name} is misread. Set `time_format`.")
            elif clock.is_uneven and not self._drafts[name].side.time:
                yield Problem(
                    f"many {name} reached Kafka long after their `{path}`, but are timed by their "
                    "records. Map it as `time`."
                )
        for name in self._drafts:
            if hours := self._hours_apart(name):
                yield Problem(
                    f"the clocks of impressions and {name} are {hours:g} h apart, by their "
                    "records' timestamps. Send local times with their zone, or leave `time` out."
                )

    def set_times(self) -> None:
        # Two clocks may differ by a time zone, so one side does not change to its own alone.
        are_whole = self._clocks.keys() == self._drafts.keys()
        for name, clock in self._clocks.items():
            if are_whole or self._drafts[name].side.time or clock.is_uneven:
                self._drafts[name].set(time=(clock.path,), time_format=clock.format)

    def _mapped(self, name: str, draft: Draft, grace_ms: int) -> Clock | None:
        if not draft.side.time:
            return None
        [path] = draft.side.time
        read = _clock_at(draft, path, grace_ms, [draft.side.time_format])
        best = _clock_at(draft, path, grace_ms)
        if not best or (read and abs(read.lag_ms) <= abs(best.lag_ms) + DAY_MS):
            return read
        self._misread.append(name)
        return best

    def _hours_apart(self, name: str) -> float:
        """A queue delays events by any time, but a zone moves all by whole half hours."""
        lags_ms = []
        for side in IMPRESSIONS, name:
            clock = self._clocks.get(side)
            if not self._drafts[side].side.time:
                lags_ms.append(0.0)
            elif clock and not (clock.is_uneven or clock.is_coarse):
                lags_ms.append(clock.lag_ms)
            else:
                return 0
        apart_ms = abs(lags_ms[0] - lags_ms[1])
        hours = round(2 * apart_ms / HOUR_MS) / 2
        return hours if hours <= 24 and abs(apart_ms - hours * HOUR_MS) < MINUTE_MS else 0


def _clock_at(
    draft: Draft, path: Path, grace_ms: int, formats: list[str] = _FORMATS
) -> Clock | None:
    """By the format that reads the events as nearest to when they were sent."""
    events, clocks = draft.events, []
    if not len(events):
        return None
    some = slice(None, None, len(events) // _EVENTS + 1)
    at, sent_ms = events.at(path)[some], events.survey.times_ms[events.records[some]]
    for format_ in formats:
        times = Times(format_)
        if np.isnan(times.read(events.data, at[:3])).all():
            continue
        times_ms = times.read(events.data, at)
        lags_ms = (sent_ms - times_ms)[~np.isnan(times_ms)]
        lag_ms = float(np.median(lags_ms))
        if len(lags_ms) >= (1 - FEW) * len(at) and -DAY_MS < lag_ms < _MAX_LAG_MS:
            is_coarse = not np.nansum(times_ms % HOUR_MS)
            is_uneven = (abs(lags_ms - lag_ms) > grace_ms).mean() > MANY
            is_ahead = (lags_ms < -grace_ms).mean() > FEW
            clocks.append(Clock(lag_ms, path, format_, bool(is_uneven and not is_ahead), is_coarse))
    return min(clocks, key=lambda clock: abs(clock.lag_ms), default=None)


def _find_clock(draft: Draft, grace_ms: int) -> Clock | None:
    found = (_clock_at(draft, path, grace_ms) for path in draft.events.named("time"))
    return next((c for c in found if c and c.lag_ms > -grace_ms and not c.is_coarse), None)
