"""Awkward traffic, and what it adds up to by the rules in docs/events.md, worked out naively."""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

WINDOW_MS, GRACE_MS = 60_000, 10_000
SETTINGS = {"window": "60s", "grace": "10s"}
START_MS = 1_700_000_000_000
YEAR_2099_MS = 4_070_908_800_000


class Event(NamedTuple):
    click: bool
    experiment: str
    arm: str | None
    impression_id: str | None
    time_ms: int
    reward: float | None = None

    def fields(self):
        named = self._asdict()
        keys = "experiment", "arm", "impression_id", "reward"
        return {key: named[key] for key in keys if named[key] is not None}


def traffic(seed, count, *, span_ms=10 * WINDOW_MS, experiments=5, start_ms=START_MS):
    """At least `count` events, in an order of arrival that is never off by more than the grace.

    Has repeats of both kinds, events without ids, and early, late and orphan clicks, some of them
    exactly on the edges of the window.
    """
    rng = random.Random(seed)
    edges = [-GRACE_MS - 1, -GRACE_MS, 0, WINDOW_MS, WINDOW_MS + 1, 3 * WINDOW_MS]
    events = []
    while len(events) < count:
        # Experiments share ids, which must not make their impressions repeats of each other.
        id_ = f"{seed}-{len(events)}" if rng.random() < 0.95 else None
        for number in rng.sample(range(experiments), 2 if rng.random() < 0.05 else 1):
            time_ms = start_ms + rng.randrange(span_ms)
            shown = Event(False, f"experiment-{number}", rng.choice("abcd"), id_, time_ms)
            if rng.random() < 0.98:
                events += [shown] * (2 if rng.random() < 0.03 else 1)
            reward = rng.choice([None, None, 0.5, 3.0])
            for _ in range(rng.choices([0, 1, 2], [80, 17, 3])[0]):
                delay_ms = rng.choice(edges) if rng.random() < 0.3 else rng.randrange(WINDOW_MS)
                arm = None if id_ else shown.arm
                events.append(Event(True, shown.experiment, arm, id_, time_ms + delay_ms, reward))
    return sorted(events, key=lambda event: event.time_ms + rng.randrange(GRACE_MS))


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
