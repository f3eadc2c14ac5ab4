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
    experiment: str  # "" if a reward names none
    arm: str | None
    impression_id: str | None
    time_ms: int
    reward: float | None = None
    unit: str | None = None
    reward_id: str | None = None
    goal: str = "clicks"
    context: tuple[tuple[str, str], ...] = ()  # an impression's attributes, with their values

    @property
    def side(self):
        return self.goal if self.click else "impressions"

    def fields(self):
        """As it is sent. Producers differ in whether they quote a number."""
        keys = "experiment", "arm", "impression_id", "reward", "unit", "reward_id"
        given = {key: getattr(self, key) for key in keys if getattr(self, key) not in (None, "")}
        if self.context:
            given["context"] = {name: _unquoted(value) for name, value in self.context}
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


class Setup(NamedTuple):
    """What an experiment's declaration says about counting."""

    per: str = "impression"
    goals: tuple[str, ...] = ("clicks",)  # the one that it maximises first
    segment_by: tuple[str, ...] = ()


def recount(events, window_ms=WINDOW_MS, grace_ms=GRACE_MS, setups=None):
    """{experiment: {arm: (impressions, clicks, reward)}}, and drops by reason.

    A watched goal's totals are under the key (experiment, goal), and a segment's impressions and
    reward are under (experiment, the frozenset of its attributes and values).

    Whether a click out of its window is late or unmatched depends on when it is read, so both are
    given as `unjoined_click`.
    """
    setups = defaultdict(Setup, setups or {})
    totals = defaultdict(lambda: defaultdict(lambda: [0, 0, 0.0]))
    dropped, shown, switched = Counter(), defaultdict(list), set()

    def key_in(name, event):
        return event.unit if setups[name].per == "unit" else event.impression_id

    def total(name, goal, arm):
        return totals[name if goal == setups[name].goals[0] else (name, goal)][arm]

    def add_to_segment(shown, impressions, reward):
        segment_by = setups[shown.experiment].segment_by
        if context := frozenset(pair for pair in shown.context if pair[0] in segment_by):
            counts = totals[shown.experiment, context].setdefault(shown.arm, [0, 0.0])
            counts[:] = counts[0] + impressions, counts[1] + reward

    for event in sorted((e for e in events if not e.click), key=lambda e: e.time_ms):
        name, key = event.experiment, key_in(event.experiment, event)
        earlier = shown[name, key] if key else []
        if setups[name].per == "unit" and not key:
            dropped["no_unit"] += 1
        elif earlier and event.time_ms - earlier[-1].time_ms <= window_ms:
            dropped["duplicate_impression"] += 1
            if setups[name].per == "unit" and event.arm != earlier[-1].arm:
                switched.add(earlier[-1])
        else:
            earlier.append(event)
            add_to_segment(event, 1, 0.0)
            for goal in setups[name].goals:
                total(name, goal, event.arm)[0] += 1
    dropped += Counter(switched_arm=len(switched))

    names, rewarded, taken = {name for name, _ in shown}, set(), set()
    for click in (event for event in events if event.click):
        amount = 1.0 if click.reward is None else click.reward
        for name in [click.experiment] if click.experiment else names:
            key, arm, is_first = key_in(name, click), click.arm, True
            held = shown.get((name, key), [])
            joined = [e for e in held if -grace_ms <= click.time_ms - e.time_ms <= window_ms][:1]
            which = (click.reward_id, amount < 0) if click.reward_id else tuple(joined)
            if click.goal not in setups[name].goals:
                reason = "unwatched_goal"
            elif not joined and (key or click.impression_id or not arm or not click.experiment):
                reason = "no_unit" if not key and setups[name].per == "unit" else "unjoined_click"
            elif which and (name, key, click.goal, which) in taken:
                reason = "duplicate_click"
            else:
                reason = None
            if reason:
                dropped += Counter({reason: bool(click.experiment) or reason == "duplicate_click"})
                continue
            taken.add((name, key, click.goal, which))
            if joined:
                arm, is_first = joined[0].arm, (joined[0], click.goal) not in rewarded
                rewarded.add((joined[0], click.goal))
                add_to_segment(joined[0], 0, amount * (click.goal == setups[name].goals[0]))
            total(name, click.goal, arm)[1] += is_first
            total(name, click.goal, arm)[2] += amount
    by_experiment = {
        name: {arm: tuple(total) for arm, total in arms.items()} for name, arms in totals.items()
    }
    return by_experiment, dropped


def totals_of(decisions):
    """The same shape as `recount` gives, from {experiment: decision as a dict}."""
    totals = {}
    for name, decision in decisions.items():
        watched = {(name, goal): arms for goal, arms in decision.get("watched", {}).items()}
        for key, results in {name: decision["arms"], **watched}.items():
            totals[key] = {
                arm["arm"]: (arm["impressions"], result["clicks"], result["reward"])
                for arm, result in zip(decision["arms"], results, strict=True)
            }
        for segment in decision.get("segments", ()):
            columns = decision["arms"], segment["impressions"], segment["reward"]
            counts = {a["arm"]: (n, r) for a, n, r in zip(*columns, strict=True) if n or r}
            if counts and segment["context"]:
                totals[name, frozenset(segment["context"].items())] = counts
    return totals


def without_zeros(totals):
    """A declared arm is in the decision before it has had an event."""
    return {key: {arm: t for arm, t in arms.items() if any(t)} for key, arms in totals.items()}
