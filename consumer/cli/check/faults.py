"""What a trial shows to be wrong with its settings."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from consumer.cli.check import fates
from consumer.cli.check.fates import Fates, fates_of
from consumer.cli.check.findings import FEW, MANY, Finding, Note, Problem, distinct
from consumer.cli.check.sample import Sample
from consumer.cli.check.trial import Reading, Trial
from consumer.cli.check.vocabulary import is_refunds_topic
from consumer.core.events import NO_ID
from consumer.core.experiment import CLICKS, DAY_MS, IMPRESSIONS, MINUTE_MS
from consumer.core.join.pending import SPARE_ENTRIES
from consumer.core.limits import MAX_ARMS
from consumer.input.rows import UNJOINABLE

_YEAR_2000_MS = 946_684_800_000
_MANY_VISITS = 100  # for one user
_MAX_DECLARED = 200  # that are compared with their impressions


def of_topics(sample: Sample) -> Iterator[Finding]:
    """No setting mends these."""
    for name, topic in sample.topics.items():
        if topic.gaps:
            loss = f"has removed {topic.gaps:,} of the last {topic.gaps + topic.records:,}"
            yield Problem(
                f"compaction {loss} records of {name}. Its cleanup.policy must be delete."
            )
        elif topic.compacted:
            yield Problem(
                f"{name} is compacted, so Kafka may remove events that share a key before a "
                "worker has read them. Set cleanup.policy=delete on it."
            )
        if not topic.records:
            yield Problem(f"{name} is empty. Is it the right topic, and is its producer running?")
    if sample.standings is None:
        yield Note(
            "Kafka denied access to the declared experiments, so all are taken to have the "
            "worker's defaults. `ucb topics` lists the ACLs needed."
        )


def of_reading(trial: Trial) -> Iterator[Finding]:
    settings = trial.settings
    for name, reading in trial.readings.items():
        # Not as a share of all records: a tracker's page views would hide its orders.
        read, malformed = reading.records - reading.ignored, reading.malformed
        guests = Counter({why: count for why, count in malformed.items() if UNJOINABLE in why})
        if FEW * read < guests.total() < read / 2:
            malformed = malformed - guests
            yield Note(
                f"{guests.total():,} rewards of {name} have no id or unit, as guests' orders do, "
                "and will be dead letters. If they keep one elsewhere, map that."
            )
        if malformed.total() > FEW * read:
            [(reason, _)] = malformed.most_common(1)
            fix = "Send msgpack maps or JSON objects."
            if "is missing" in reason or reason.startswith("`"):
                fix = "Say under [fields] where and how the events keep it."
            yield Problem(f"records of {name} are malformed: {reason}. {fix}")
        yield from _of_times(trial, name, reading)
    for side in settings.sides:
        readings = [trial.readings[topic] for topic in settings.topics_of(side)]
        times_ms = trial.rows_of(side)["time_ms"]
        if not len(times_ms) and any(r.ignored or r.events.total() for r in readings):
            key = f"[goals.{side}] types" if side in settings.goals else f"{side[:-1]}_types"
            topics = " or ".join(settings.topics_of(side))
            is_needed = side == IMPRESSIONS or trial.counting(side).any()
            yield (Problem if is_needed else Note)(f"no event of {topics} has a type in {key}.")
        elif settings.fields_of(side).time and _is_over(FEW, times_ms < _YEAR_2000_MS):
            yield Problem(f"{side} are timed before the year 2000. Set `time` or `time_format`.")


def _of_times(trial: Trial, topic: str, reading: Reading) -> Iterator[Finding]:
    events = reading.events.total()
    if reading.retimed > FEW * events:
        yield Problem(
            f"{reading.retimed:,} events of {topic} are timed in the future, or not at all. "
            "Fix their clocks or time zone, or set `time_format` if `time` is misread."
        )
    elif odd := reading.retimed + reading.ahead:
        yield Note(
            f"{odd:,} events of {topic} are timed far ahead of their neighbours. They cost the "
            "others nothing, but may not join."
        )
    if reading.behind > FEW * events:
        all_are_held = trial.whole_since_ms is None and len(trial.rows) < SPARE_ENTRIES
        yield (Note if all_are_held else Problem)(
            f"{reading.behind:,} events of {topic} come more than a window behind those before "
            f"them. A worker joins them only with its newest {SPARE_ENTRIES:,} ids. Send events "
            "in order of time, fix clocks, or raise `grace`."
        )


def of_counting(trial: Trial) -> Iterator[Finding]:
    if not trial.experiments:
        return
    yield from _of_declarations(trial)
    yield from _of_names(trial)
    yield from _of_units(trial)
    yield from _of_ids(trial)
    settings = trial.settings
    configs = [trial.configs[code] for code in trial.experiments]
    for goal in dict.fromkeys(g for config in configs for g in (config.goal, *config.watch)):
        if goal not in settings.sides or not settings.topics_of(goal):
            yield Problem(f"experiments count the goal `{goal}`, which has no topics. Set `goal`.")
    for goal in settings.sides[1:]:
        if not len(trial.rows_of(goal)):
            continue
        if trial.counting(goal)[trial.experiments].any():
            yield from _of_joining(trial, goal, fates_of(trial, goal))
            yield from _of_repeats(trial, goal)
            yield from _of_refunds_topics(trial, goal)
        else:
            yield Note(
                f"no experiment counts the goal `{goal}`. Make it the `goal`, or list it in a "
                "declaration's `watch`."
            )


def _of_declarations(trial: Trial) -> Iterator[Finding]:
    shown = trial.rows_of(IMPRESSIONS)
    codes = {trial.names[code]: code for code in trial.experiments}
    for name in sorted(codes.keys() & trial.declarations.keys())[:_MAX_DECLARED]:
        arms = [trial.arms[a] for a in np.unique(shown["arm"][shown["experiment"] == codes[name]])]
        if set(trial.declarations[name].arms).isdisjoint(arms):
            yield Problem(
                f"impressions of {name[:60]!r} show arms such as {arms[0][:60]!r}, and none that "
                "is declared. Map `arm` to the declared names, or declare these."
            )
            break
    standings = trial.sample.standings or {}
    unstarted = [name for name, s in standings.items() if s.declaration and not (s.per or s.ended)]
    if absent := sorted(set(unstarted) - codes.keys()):
        yield Note(f"{absent[0][:60]!r} is declared, but no impression in the sample names it.")


def _of_names(trial: Trial) -> Iterator[Finding]:
    if trial.dropped["too_many_arms"] or trial.dropped["too_many_experiments"]:
        yield Problem(
            f"there are too many experiments, or over {MAX_ARMS:,} arms in one. Is an id mapped "
            "as `experiment` or `arm`?"
        )


def _of_units(trial: Trial) -> Iterator[Finding]:
    shown = trial.rows_of(IMPRESSIONS)
    units = shown["unit"][trial.per_unit[shown["experiment"]]]
    if _is_over(FEW, lost := units == NO_ID):
        yield (Problem if _is_over(MANY, lost) else Note)(
            f'{lost.sum():,} impressions have no `unit`, and so are dropped with per = "unit".'
        )
    busiest = np.unique(units[~lost], return_counts=True)[1].max(initial=0)
    if busiest > max(MANY * len(units), _MANY_VISITS):
        yield Problem(
            f"{busiest:,} impressions have one `unit`, and count once. It may stand for all who "
            "are not signed in. Map an id that every user has."
        )


def _of_ids(trial: Trial) -> Iterator[Finding]:
    shown = trial.rows_of(IMPRESSIONS)
    shown = shown.compress(~trial.per_unit[shown["experiment"]] & (shown["key"] != NO_ID))
    ids = shown["experiment"], shown["key"]
    unique = distinct(*ids)
    # A retry shows the same arm, and at about the same time.
    other_arm = distinct(*ids, shown["arm"]) - unique
    other_time = distinct(*ids, shown["time_ms"] // (5 * MINUTE_MS)) - unique
    repeats = min(len(shown) - unique, trial.dropped["duplicate_impression"])
    are_no_retries = other_arm > FEW * len(shown) or other_time > 5 * FEW * len(shown)
    if repeats > (FEW if are_no_retries else MANY) * len(shown):
        yield Problem(
            f"{repeats:,} impressions repeat an id, and count once. If it is a user's id, map it "
            'as `unit` and set per = "unit". If it is unique only within a request, join two '
            'paths: impression_id = ["request.id", "imp.id"].'
        )


def _of_joining(trial: Trial, goal: str, found: Fates) -> Iterator[Finding]:
    judged, key = len(found.fates), "unit" if found.by_unit else "impression_id"
    rewards = "clicks" if goal == CLICKS else f"rewards of `{goal}`"
    known = found[fates.IN_TIME] + found[fates.LATE] + found[fates.EARLY]
    # A click that names its impression has one. Most of a shop's orders belong to no experiment.
    should_join = found.named and not found.by_unit
    all_of_them = judged + found.by_arm

    def are_many(fate: int) -> bool:
        if should_join:
            return found[fate] > MANY * all_of_them
        return not found.can_join and found[fate] > all_of_them / 2

    if are_many(fates.KEYLESS):
        other = 'set per = "impression"' if found.by_unit else 'set per = "unit" to join by user'
        yield Problem(f"many {rewards} have no `{key}`, so they join nothing. Map it, or {other}.")
    elif found[fates.KEYLESS] > MANY * all_of_them:
        yield Note(f"many {rewards} have no `{key}`, so they count in no experiment.")
    if not all_of_them:
        yield Note(f"all {rewards} are older than the impressions, so clocks were not compared.")
    if are_many(fates.UNMATCHED):
        more = ", or sample more with --records." if found.short else "."
        yield Problem(
            f"many {rewards} carry ids that no impression has. Map {key} to one id on both "
            f"sides{more}"
        )
    if found[fates.ELSEWHERE] > (known if found.by_unit else MANY * judged):
        yield Problem(f"many {rewards} name another experiment than their impressions do.")
    # A user may well order long after an experiment, or before it.
    window_ms = max(trial.configs[code].window_ms for code in trial.experiments)
    if found[fates.LATE] > MANY * known:
        kind = Note if found.by_unit and window_ms >= DAY_MS and found[fates.IN_TIME] else Problem
        yield kind(f"many {rewards} come after the window. Raise `window`, or fix clocks.")
    if found[fates.EARLY] > (1 - MANY if found.by_unit else MANY) * known:
        yield Problem(
            f"many {rewards} are timed before their impressions. Fix clocks, or raise `grace`."
        )


def _of_repeats(trial: Trial, goal: str) -> Iterator[Finding]:
    """A retry has the same amount, so a duplicate with another one is an order that is lost."""
    if not trial.settings.fields_of(goal).reward_id:
        return  # the user wants only the first
    rewards = trial.rows_of(goal)
    rewards = rewards.compress(rewards["key"] | rewards["unit"] != NO_ID)
    amounts, ids = rewards["reward"].copy(), rewards["reward_id"]
    joins_by = "unit" if trial.per_unit[trial.experiments[0]] else "key"
    joins = rewards[joins_by] != NO_ID
    same = rewards["experiment"], rewards[joins_by], ids, (amounts < 0) & (ids != NO_ID)
    same_ones = [column[joins] for column in same]
    differing = distinct(*same_ones, amounts[joins].view(np.uint64)) - distinct(*same_ones)
    if (lost := min(differing, trial.dropped["duplicate_click"])) > FEW * len(rewards):
        yield Problem(
            f"up to {lost:,} rewards of `{goal}` are dropped as duplicates, though their amounts "
            "differ. Map `reward_id` to what tells one order from another."
        )


def _of_refunds_topics(trial: Trial, goal: str) -> Iterator[Finding]:
    topics = trial.settings.topics_of(goal)
    refunds = [topic for topic in topics if is_refunds_topic(topic)]
    for topic in refunds if len(refunds) < len(topics) else ():
        if trial.readings[topic].gains[goal]:
            yield Problem(
                f"events of {topic} have positive amounts, so `{goal}` counts them as sales. Send "
                "negative ones, or give them a type that is in a goal's `refund_types`."
            )


def _is_over(share: float, mask: NDArray[np.bool_]) -> bool:
    return bool(mask.sum() > share * len(mask))
