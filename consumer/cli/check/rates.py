"""What the join makes of a sample of events."""

from dataclasses import dataclass

import numpy as np

from consumer.core.events import CLICK, NO_ID, ROW
from consumer.core.experiment import Rules
from consumer.core.ids import salts
from consumer.core.join.entries import DROP_REASONS, NO_SLOT, SCOPE
from consumer.core.join.pending import Join
from consumer.core.limits import MAX_TIME_MS
from consumer.core.native import Table


@dataclass(frozen=True)
class Rates:
    impressions: int
    impressions_with_id: int
    duplicate_impressions: int
    clicks: int
    # The clicks with an id whose impressions should be in the sample, and what became of them.
    judged: int
    joined: int
    duplicate: int
    late: int
    early: int
    in_other_experiment: int
    unmatched: int
    short: bool  # the sample covers less than a window, so slow clicks look unmatched


def rates(rows: Table, whole_since_ms: int | None, rules: Rules) -> Rates:
    """`rows` hold every impression since `whole_since_ms`; if that is None, since the first."""
    window_ms = rules.defaults.window_ms
    rows["time_ms"] = rows["time_ms"].clip(0, MAX_TIME_MS)
    is_click, has_id = rows["flags"] & CLICK != 0, rows["key"] != NO_ID
    impressions, clicks = rows[~is_click & has_id], rows[is_click & has_id]
    short = False
    if whole_since_ms is not None and len(impressions):
        halfway_ms = max(int(np.median(impressions["time_ms"])), whole_since_ms)
        short = halfway_ms < whole_since_ms + window_ms
        clicks = clicks[clicks["time_ms"] >= min(halfway_ms, whole_since_ms + window_ms)]

    scopes = np.zeros(rows["experiment"].max(initial=0) + 1, SCOPE)
    scopes["salt"] = scopes["name_salt"] = salts(list(range(len(scopes))))
    scopes["window_ms"], scopes["goals"] = window_ms, 1
    join = Join(lambda _: None)
    join.open_experiment(0)
    both = np.concatenate([impressions, clicks], dtype=ROW)
    slots = np.where(both["flags"] & CLICK, NO_SLOT, 0).astype(np.int32)
    tags, goals = slots[:0], np.zeros(256, np.uint8)
    parts = join.add(both, slots, tags, scopes, goals, scopes[:0], rules.grace_ms, 0)
    dropped = dict(zip(DROP_REASONS, join.highest_counts.tolist(), strict=False))
    joined = sum(int(np.count_nonzero(outcomes["flags"] & CLICK)) for outcomes in parts)

    def salted(side: Table) -> Table:
        return np.asarray(side["key"] ^ scopes["salt"][side["experiment"]])

    known = int(np.isin(clicks["key"], impressions["key"]).sum())
    known_in_experiment = int(np.isin(salted(clicks), salted(impressions)).sum())
    return Rates(
        impressions=int((~is_click).sum()),
        impressions_with_id=len(impressions),
        duplicate_impressions=dropped["duplicate_impression"],
        clicks=int(is_click.sum()),
        judged=len(clicks),
        joined=joined,
        duplicate=dropped["duplicate_click"],
        late=dropped["late_click"],
        early=known_in_experiment - joined - dropped["duplicate_click"] - dropped["late_click"],
        in_other_experiment=known - known_in_experiment,
        unmatched=len(clicks) - known,
        short=short,
    )
