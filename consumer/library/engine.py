"""The worker's core, without Kafka: give it events, ask it for decisions."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from consumer.core import limits
from consumer.core.commands import Standing, after
from consumer.core.decision import Decision
from consumer.core.events import CLICK, HOLDOUT, NO_ID, ROW, Context, Events
from consumer.core.experiment import CLICKS, IMPRESSIONS, Config, Per, Policy, Rules
from consumer.core.hints import unknown
from consumer.core.ids import hash_ids
from consumer.core.native import Table
from consumer.core.progress import RecentTimes
from consumer.core.records import Declare, Delete, End, Expire, Pause, Watermark
from consumer.core.retirement import Retirement
from consumer.core.shard import Shard
from consumer.core.sources import StreamTime, slowest
from consumer.errors import InputError
from consumer.library.contexts import encode_contexts
from consumer.settings import declaration, duration_ms
from consumer.settings.experiments import goal_name
from consumer.settings.values import about
from consumer.settings.values import name as arm_name

log = logging.getLogger(__name__)

Values = Sequence[Any] | NDArray[Any]

_KEY_FIELDS = {"ids": "key", "units": "unit", "reward_ids": "reward_id"}
_STEP = 1 << 15  # rows at a time, so that the passes over them stay in the cache


class Engine:
    """Counts impressions and clicks as the worker does, and gives the same decisions.

    >>> engine = Engine(policy="ucb1")
    >>> engine.impressions("banner", arms=["a", "b"], ids=[1, 2], times_ms=[0, 10])
    >>> engine.clicks("banner", ids=[2], times_ms=[500])
    >>> engine.decide("banner").best_arm
    'b'
    """

    def __init__(
        self,
        *,
        policy: Policy = "kl-ucb",
        exploration: float = 1.5,
        window: str = "30m",
        grace: str = "5m",
        arm_timeout: str = "1h",
        max_pending: int = Rules().max_pending,
        per: Per = "impression",
        goal: str = CLICKS,
        segment_by: Sequence[str] = (),
    ) -> None:
        table: dict[str, object] = {"policy": policy, "exploration": exploration, "window": window}
        table |= {"per": per, "goal": goal, "segment_by": segment_by}
        if max_pending < 1:
            raise InputError("max_pending must be at least 1")
        defaults = declaration("Engine", {"arms": ["control"], **table}).over(Config())
        self._shard = Shard(
            Rules(defaults, duration_ms(grace), max_pending, duration_ms(arm_timeout))
        )
        self._sides = [IMPRESSIONS]
        self._times = RecentTimes(limits.MAX_SIDES)
        self._retirement = Retirement()
        self._version = 0
        self._time_ms = 0
        self._shown_ms: int | None = None  # how far the impressions have come

    def declare(self, experiment: str, arms: Values, **settings: Any) -> None:
        """Takes the keys of an experiments file: policy, window, min_weight and the rest."""
        table = {"arms": _as_list(arms), **settings}
        self._obey(Declare(experiment, declaration(experiment, table)))

    def pause(self, experiment: str, arm: str | int) -> None:
        """Give the arm no weight until it is resumed. Its counts stay."""
        self._obey(Pause(experiment, arm_name(arm)))

    def resume(self, experiment: str, arm: str | int) -> None:
        self._obey(Pause(experiment, arm_name(arm), paused=False))

    def end(self, experiment: str, arm: str | int | None = None) -> None:
        """Give `arm`, or else the leader, all the weight. Later events are not counted."""
        self._obey(End(experiment, None if arm is None else arm_name(arm)))

    def delete(self, experiment: str) -> None:
        """Events from before the latest time so far will not start it again."""
        self._standing(experiment)
        self._shard.apply(Delete(experiment, self._time_ms))
        self._version += 1

    def impressions(
        self,
        experiment: str,
        arms: Values,
        ids: Values | None = None,
        times_ms: ArrayLike | None = None,
        holdout: ArrayLike = False,
        *,
        units: Values | None = None,
        context: Mapping[str, Values] | None = None,
    ) -> None:
        """Events without times come at the latest time seen so far.

        `context` has a column for each attribute in `segment_by`, with None for a missing value.
        """
        if not experiment:
            raise InputError("impressions need an experiment")
        rows = self._rows(len(arms), times_ms, holdout, ids=ids, units=units)
        known = self._shard.roster.experiments.get(experiment)
        config = self._shard.roster.config(known) if known else self._shard.rules.defaults
        attributes = config.segment_by if context is not None else ()
        contexts, rows["context"] = encode_contexts(context or {}, attributes, len(rows))
        self._count(experiment, rows, arms, contexts, attributes)

    def clicks(
        self,
        experiment: str | None,
        ids: Values | None = None,
        times_ms: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        arms: Values | None = None,
        holdout: ArrayLike = False,
        *,
        units: Values | None = None,
        reward_ids: Values | None = None,
        goal: str = CLICKS,
    ) -> None:
        """A reward needs its impression's id or unit, or else an experiment and an arm.

        With no experiment, it is credited in every one that holds that id or unit.
        """
        given = next((each for each in (ids, units, arms) if each is not None), None)
        if given is None:
            raise InputError("clicks need ids, units or arms")
        rows = self._rows(
            len(given), times_ms, holdout, ids=ids, units=units, reward_ids=reward_ids
        )
        if not experiment and not (rows["key"] | rows["unit"]).all():
            raise InputError("a click with no experiment needs an id or a unit")
        rows["flags"] |= CLICK
        rows["side"] = self._side(goal)
        rows["reward"] = 1.0 if rewards is None else _column("rewards", rewards, len(rows))
        if not np.isfinite(rows["reward"]).all():
            raise InputError("rewards must be finite numbers")
        self._count(experiment or "", rows, arms)

    def decide(self, experiment: str) -> Decision:
        # Only now, since a caller may give a day's impressions before that day's clicks.
        if self._shown_ms and self._shard.overdue(self._shown_ms):
            self._shard.apply(Expire(self._shown_ms))
            self._conclude()
        decision = self._shard.decide(experiment, "engine", self._version, self._time_ms)
        if decision is None:
            raise InputError(f"{experiment!r} has no arms yet: declare it or give it impressions")
        return decision

    @property
    def dropped(self) -> dict[str, int]:
        """How many events were not counted, by reason."""
        return self._shard.dropped

    def _standing(self, experiment: str) -> Standing:
        if standing := self._shard.standing(experiment):
            return standing
        raise unknown("experiment", experiment, self._shard.names())

    def _obey(self, command: Declare | End | Pause) -> None:
        name = command.experiment
        before = (
            self._shard.standing(name) if isinstance(command, Declare) else self._standing(name)
        )
        with about(f"experiment {name!r}"):
            after(before or Standing(), command)
        self._shard.apply(command)
        self._conclude()
        self._version += 1

    def _conclude(self) -> None:
        for name in list(self._shard.ending):
            self._shard.apply(self._shard.conclusion(name))

    def _side(self, goal: str) -> int:
        if goal not in self._sides[1:]:
            if len(self._sides) == limits.MAX_SIDES:
                raise InputError(f"there can be at most {limits.MAX_SIDES - 1} goals")
            self._sides.append(goal_name(goal))
        return self._sides.index(str(goal))

    def _rows(
        self, size: int, times_ms: ArrayLike | None, holdout: ArrayLike, **keys: Values | None
    ) -> Table:
        rows = np.zeros(size, ROW)
        for name, values in keys.items():
            try:
                if values is not None:
                    rows[_KEY_FIELDS[name]] = _column(name, hash_ids(_as_list(values)), size)
            except TypeError:
                raise InputError(f"{name} must be strings, integers or bytes") from None
        times = _column("times_ms", self._time_ms if times_ms is None else times_ms, size)
        if size and not 0 <= times.min() <= times.max() <= limits.MAX_TIME_MS:
            raise InputError("times_ms must be milliseconds between 1970 and 2100")
        rows["time_ms"] = times
        rows["flags"] = _column("holdout", holdout, size).astype(bool) * HOLDOUT
        return rows

    def _count(
        self,
        experiment: str,
        rows: Table,
        arms: Values | None,
        contexts: Sequence[Context] = ((),),
        attributes: Sequence[str] = (),
    ) -> None:
        if not len(rows):
            return
        names = [""]
        if arms is not None:
            names, codes = _encode(arms)
            rows["arm"] = _column("arms", codes, len(rows))
        if "" in names:
            needs_arm = (rows["flags"] & CLICK == 0) | (rows["key"] | rows["unit"] == NO_ID)
            if (needs_arm & (np.array(names) == "")[rows["arm"]]).any():
                raise InputError("an impression, or a click with no id or unit, needs an arm")
        if not all(map(limits.name_fits, [experiment, *names])):
            raise InputError(f"a name has 1 to {limits.MAX_NAME_BYTES} bytes")

        self._time_ms = max(self._time_ms, int(rows["time_ms"].max()))
        shard = self._shard
        for start in range(0, len(rows), _STEP):
            part = rows[start : start + _STEP]
            self._times.add(part, limits.MAX_TIME_MS, shard.rules.grace_ms)
            events = Events([experiment], names, part, self._sides, contexts, attributes)
            shard.count(events, self._time_ms)
        self._advance()
        self._version += 1

    def _advance(self) -> None:
        """Do what a report of progress, and then the shard's owner, would do."""
        shard = self._shard
        marks = {name: self._times.watermark(side) for side, name in enumerate(self._sides)}
        self._shown_ms = marks[IMPRESSIONS].latest_ms
        unknown = Watermark(None, None)
        behind = slowest(marks.get(side, unknown) for side in (IMPRESSIONS, *shard.awaited_goals))
        shard.advance(StreamTime(marks.pop(IMPRESSIONS), marks, behind.safe_ms))
        # With no clock to say that the input is quiet, the safe time trails by thousands of events.
        if behind.latest_ms is not None:
            shard.join.count_unmatched(behind.latest_ms)
        for retirement in self._retirement.review(shard, self._times.usual_ms(0)):
            shard.apply(retirement)
        for name, impressions in shard.take_forgotten():
            log.warning("forgot %r and its %d impressions, to make room", name, impressions)


def _as_list(values: Values) -> list[Any]:
    if isinstance(values, str | bytes):
        raise InputError(f"expected a list or an array, not {values!r}")
    if isinstance(values, np.ndarray):
        return list(values.tolist())
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _column(name: str, values: ArrayLike, size: int) -> NDArray[Any]:
    column = np.asarray(values)
    if column.dtype.kind not in "biuf" or column.shape not in ((), (size,)):
        raise InputError(f"{name} must have one value for each of the {size} events")
    return column


def _encode(arms: Values) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct names, and each arm's index among them."""
    values = _as_list(arms)
    names: dict[str, int] = {}
    codes = {}
    for arm in dict.fromkeys(values):
        if type(arm) not in (str, int, type(None)):
            raise InputError(f"an arm is a string or an integer, not {arm!r}")
        codes[arm] = names.setdefault("" if arm is None else str(arm), len(names))
    return list(names), np.fromiter(map(codes.__getitem__, values), np.int32, len(values))
