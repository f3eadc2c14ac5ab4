"""How far each reward is from an impression. A shard says only what it counts, and not why."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from consumer.cli.check.trial import Trial
from consumer.core.events import NO_ID
from consumer.core.experiment import IMPRESSIONS
from consumer.core.ids import salts
from consumer.core.native import Table

Keys = NDArray[np.uint64]

# From best to worst. A reward that names no experiment has the best that any gives it.
FATES = (
    "in time",
    "late",
    "early",
    "in another experiment",
    "unmatched",
    "with nothing to join by",
)
IN_TIME, LATE, EARLY, ELSEWHERE, UNMATCHED, KEYLESS = range(len(FATES))


@dataclass(frozen=True)
class Fates:
    """Of one goal's rewards whose impressions should be in the sample."""

    fates: NDArray[np.int64]
    delays_ms: NDArray[np.int64]  # of those that are in time or late
    can_join: bool  # some reward, of any age, has the id or unit of an impression
    by_unit: bool  # for the most part
    named: bool  # likewise: they name their experiment
    by_arm: int  # further rewards that join nothing, and count for the arm that they name
    short: bool  # the sample covers less than a window, so slow rewards look unmatched

    def __getitem__(self, fate: int) -> int:
        return int((self.fates == fate).sum())


def fates_of(trial: Trial, goal: str) -> Fates:
    counting = trial.counting(goal)
    shown, rewards = trial.rows_of(IMPRESSIONS), trial.rows_of(goal)
    shown = shown.compress(counting[shown["experiment"]])
    rewards = rewards.compress(counting[rewards["experiment"]] | (rewards["experiment"] == 0))
    by_arm = (_keys(trial, rewards) | rewards["key"] == NO_ID) & (rewards["arm"] != 0)
    by_arm &= rewards["experiment"] != 0
    windows_ms = np.array([config.window_ms for config in trial.configs])[shown["experiment"]]

    rewards = rewards.compress(~by_arm)

    is_named, per_unit = rewards["experiment"] != 0, trial.per_unit[shown["experiment"]]
    salt, keys = salts(list(range(len(trial.names)))), _keys(trial, shown)

    def search(ours: Keys, theirs: Keys) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return _search(ours, shown, windows_ms, theirs, rewards, trial.settings.rules.grace_ms)

    own = _keys(trial, rewards)
    searches = [search(_salted(keys, salt, shown), _salted(own, salt, rewards) * is_named)]
    for field, theirs in ("key", ~per_unit), ("unit", per_unit):
        if theirs.any():
            fates, delays_ms = search(keys * theirs, rewards[field])
            elsewhere = np.where(own != NO_ID, np.maximum(fates, ELSEWHERE), KEYLESS)
            searches.append((np.where(is_named, elsewhere, fates), delays_ms))
    all_fates, all_delays_ms = (np.array(column) for column in zip(*searches, strict=True))
    fates = all_fates.min(axis=0)
    delays_ms = all_delays_ms[all_fates.argmin(axis=0), np.arange(len(rewards))]
    can_join, by_unit = bool((fates <= EARLY).any()), bool(2 * per_unit.sum() > len(shown))

    judged, short = np.ones(len(rewards), bool), False
    if (since_ms := trial.whole_since_ms) is not None and len(shown):
        halfway_ms = max(int(np.median(shown["time_ms"])), since_ms)
        short = bool(halfway_ms < since_ms + windows_ms.max())
        recent = rewards["time_ms"] >= min(halfway_ms, since_ms + windows_ms.max())
        # With none so recent, either a clock is behind, or users have ordered before as well.
        judged = recent if recent.any() or (by_unit and can_join) else judged
    return Fates(
        fates[judged],
        delays_ms[judged & (fates <= LATE)],
        can_join,
        by_unit,
        named=bool(2 * is_named.sum() > len(rewards)),
        by_arm=int(by_arm.sum()),
        short=short,
    )


def _keys(trial: Trial, rows: Table) -> Keys:
    return np.where(trial.per_unit[rows["experiment"]], rows["unit"], rows["key"])


def _salted(keys: Keys, salt: Keys, rows: Table) -> Keys:
    return np.where(keys == NO_ID, keys, keys ^ salt[rows["experiment"]])


def _search(
    ours: Keys,
    shown: Table,
    windows_ms: NDArray[np.int64],
    theirs: Keys,
    rewards: Table,
    grace_ms: int,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each reward's fate and delay, by the last impression with its key that is not too late."""
    fates = np.where(theirs == NO_ID, KEYLESS, np.where(np.isin(theirs, ours), EARLY, UNMATCHED))
    delays_ms = np.zeros(len(rewards), np.int64)
    times_ms = np.concatenate([shown["time_ms"] - grace_ms, rewards["time_ms"]])
    order = np.lexsort((times_ms, np.concatenate([ours, theirs])))
    is_reward = order >= len(shown)
    places = np.maximum.accumulate(np.where(is_reward, -1, np.arange(len(order))))
    follows = is_reward & (places >= 0)
    reward, last = order[follows] - len(shown), order[places[follows]]
    same = (theirs[reward] == ours[last]) & (theirs[reward] != NO_ID)
    reward, last = reward[same], last[same]
    delays_ms[reward] = rewards["time_ms"][reward] - shown["time_ms"][last]
    fates[reward] = np.where(delays_ms[reward] > windows_ms[last], LATE, IN_TIME)
    return fates, delays_ms
