"""Awkward traffic, and what it adds up to by the rules in docs/events.md, worked out naively."""

import random
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.naming import Naming

WINDOW_MS, GRACE_MS = 60_000, 10_000
SETTINGS = {"window": "60s", "grace": "10s"}
START_MS = 1_700_000_000_000
YEAR_2099_MS = 4_070_908_800_000
HOUR_MS = 3_600_000
SIDES = "impressions", "clicks", "revenue", "signups"

_SKEWS_MS = [hours * HOUR_MS for hours in (24, 24, 9, 1, -1, -24, -24 * 365)]


class Event(NamedTuple):
    click: bool
    experiment: str
    arm: str | None
    impression_id: str | None
    time_ms: int
    reward: float | None = None
    unit: str | None = None
    reward_id: str | None = None
    goal: str = "clicks"

    def fields(self):
        """As it is sent. Producers differ in whether they quote a number."""
        keys = "experiment", "arm", "impression_id", "reward"
        given = {key: getattr(self, key) for key in keys if getattr(self, key) is not None}
        return given if self.time_ms % 2 else {k: _unquoted(v) for k, v in given.items()}


def _unquoted(value):
    return int(value) if re.fullmatch("0|[1-9][0-9]*", str(value)) else value


def traffic(
    seed, count, *, span_ms=10 * WINDOW_MS, experiments=5, start_ms=START_MS, wrong_clocks=0.0
):
    """At least `count` events, in an order of arrival that is never off by more than the grace.

    Has repeats of both kinds, events without ids, and early, late and orphan clicks, some of them
    exactly on the edges of the window. The share `wrong_clocks` of the visits are from a phone
    whose clock is far out, and which sends several impressions in a row.
    """
    rng, naming = random.Random(seed), Naming(seed, experiments)
    arrivals = []
    while len(arrivals) < count:
        true_ms = start_ms + rng.randrange(span_ms)
        skew_ms = rng.choice(_SKEWS_MS) if rng.random() < wrong_clocks else 0
        for _ in range(rng.randint(1, 6) if skew_ms else 1):
            for event in _page_view(rng, naming, true_ms):
                arrival_ms = event.time_ms + (0 if skew_ms else rng.randrange(GRACE_MS))
                arrivals.append((arrival_ms, event._replace(time_ms=event.time_ms + skew_ms)))
    return [event for _, event in sorted(arrivals, key=lambda arrival: arrival[0])]


def _page_view(rng, naming, time_ms):
    edges = [-GRACE_MS - 1, -GRACE_MS, 0, WINDOW_MS, WINDOW_MS + 1, 3 * WINDOW_MS]
    count = min(2 if rng.random() < 0.05 else 1, len(naming.experiments))
    experiments = rng.sample(naming.experiments, count)
    ids = naming.new_ids(experiments) if rng.random() < 0.95 else [None] * count
    for experiment, id_ in zip(experiments, ids, strict=True):
        shown = Event(False, experiment, rng.choice(naming.arms), id_, time_ms)
        if rng.random() < 0.98:
            yield from [shown] * (2 if rng.random() < 0.03 else 1)
        reward = rng.choice([None, None, 0.5, 3.0])
        for _ in range(rng.choices([0, 1, 2], [80, 17, 3])[0]):
            delay_ms = rng.choice(edges) if rng.random() < 0.3 else rng.randrange(WINDOW_MS)
            arm = None if id_ else shown.arm
            yield Event(True, experiment, arm, id_, time_ms + delay_ms, reward)


def recount(events, window_ms=WINDOW_MS, grace_ms=GRACE_MS):
    """{experiment: {arm: (impressions, clicks, reward)}}, and drops by reason.

    Whether a click out of its window is late or unmatched depends on when it is read, so those
    two reasons are given together, as `unjoined_click`.
    """
    totals = defaultdict(lambda: defaultdict(lambda: [0, 0, 0.0]))
    dropped = Counter()
    shown = defaultdict(list)
    for event in sorted((e for e in events if not e.click), key=lambda e: e.time_ms):
        earlier = shown[event.experiment, event.impression_id] if event.impression_id else []
        if earlier and event.time_ms - earlier[-1].time_ms <= window_ms:
            dropped["duplicate_impression"] += 1
        else:
            earlier.append(event)
            totals[event.experiment][event.arm][0] += 1

    clicked = set()
    for click in (event for event in events if event.click):
        arm = click.arm
        if click.impression_id:
            candidates = shown.get((click.experiment, click.impression_id), [])
            joined = [e for e in candidates if -grace_ms <= click.time_ms - e.time_ms <= window_ms]
            if not joined or joined[0] in clicked:
                dropped["duplicate_click" if joined else "unjoined_click"] += 1
                continue
            clicked.add(joined[0])
            arm = joined[0].arm
        totals[click.experiment][arm][1] += 1
        totals[click.experiment][arm][2] += 1.0 if click.reward is None else click.reward
    by_experiment = {
        name: {arm: tuple(total) for arm, total in arms.items()} for name, arms in totals.items()
    }
    return by_experiment, dropped


def totals_of(decisions):
    """The same shape as `recount` gives, from {experiment: decision as a dict}."""
    return {
        name: {arm["arm"]: (arm["impressions"], arm["clicks"], arm["reward"]) for arm in d["arms"]}
        for name, d in decisions.items()
    }
