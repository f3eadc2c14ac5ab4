"""`ucb check`: what the worker would make of the newest input, and what to change."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import closing

import numpy as np

from consumer.cli.check.rates import Rates, rates
from consumer.cli.check.sample import Sampler, TopicSample
from consumer.cli.check.suggest import suggest
from consumer.cli.terminal import printable, table
from consumer.core.events import CLICK, ROW
from consumer.errors import InputError
from consumer.kafka.tuned import TunedCluster
from consumer.settings import Settings, values

MAX_REASONS = 5
# Real traffic has a little of everything. Above these shares, something is set up wrongly.
MALFORMED_SHARE = 0.01
LOST_SHARE = 0.2


def check(settings: Settings, arguments: Namespace) -> int:
    with values.about("--records"):
        records = values.integer(1, 10_000_000)(arguments.records)
    names = dict.fromkeys(settings.impression_topics + settings.click_topics)
    with closing(TunedCluster(settings.bootstrap_servers, settings.kafka)) as cluster:
        topics = cluster.topics(names)
        if missing := [name for name in names if name not in topics]:
            raise InputError(
                f"there is no topic {' or '.join(missing)}; set impression_topics and click_topics"
            )
        sampler = Sampler(cluster, settings)
        samples = {name: sampler.sample(name, topics[name].partitions, records) for name in names}

    rows = np.concatenate([sample.rows for sample in samples.values()], dtype=ROW)
    starts_ms = [samples[name].whole_since_ms for name in settings.impression_topics]
    found = rates(rows, max(filter(None, starts_ms), default=None), settings.rules)
    for name, sample in samples.items():
        print(_describe_topic(name, sample), end="\n\n")
    print(_describe_rates(found), end="\n\n")

    # Events that are not read cannot join, so that would be the same problem again.
    problems = list(_parse_problems(samples)) or list(_join_problems(found))
    is_misread = problems or not found.impressions_with_id
    suggestion = _suggestion(sampler, samples, settings) if is_misread else ""
    problems = [*_compaction_problems(samples), *problems]
    for problem in problems:
        print(f"Problem: {problem}")
    if suggestion:
        lines = "\n".join(map(printable, suggestion.splitlines()))
        print(f"These settings seem to fit your events:\n\n{lines}")
    if problems or suggestion:
        return 1
    print("The input looks right.")
    return 0


def _counts(total: int, counts: Mapping[str, int]) -> str:
    rows = [[label, f"{n:,}", f"{n / total:.1%}" if total else "-"] for label, n in counts.items()]
    return table(rows, "<>>", indent="  ")


def _describe_topic(name: str, sample: TopicSample) -> str:
    counts = {"parsed": len(sample.rows), "malformed": sample.malformed.total()}
    if sample.ignored:
        counts["ignored type"] = sample.ignored
    lines = [f"{name}: the last {sample.records:,} records", _counts(sample.records, counts)]
    for reason, count in sample.malformed.most_common(MAX_REASONS):
        lines.append(f"    {count:,} × {printable(reason)}")
    return "\n".join(lines)


def _describe_rates(found: Rates) -> str:
    impressions = {
        "with an id": found.impressions_with_id,
        "duplicate": found.duplicate_impressions,
    }
    clicks = {
        "joined": found.joined,
        "duplicate": found.duplicate,
        "late": found.late,
        "early": found.early,
        "in another experiment": found.in_other_experiment,
        "unmatched": found.unmatched,
    }
    lines = [
        f"{found.impressions:,} impressions",
        _counts(found.impressions, impressions),
        f"{found.clicks:,} clicks, of which {found.judged:,} are recent and have an id",
        _counts(found.judged, clicks),
    ]
    if found.short and found.unmatched:
        lines.append("  The sample is shorter than `window`, so slow clicks look unmatched.")
    return "\n".join(lines)


def _compaction_problems(samples: Mapping[str, TopicSample]) -> Iterator[str]:
    for name, sample in samples.items():
        if sample.gaps:
            loss = f"has removed {sample.gaps:,} of the last {sample.gaps + sample.records:,}"
            yield f"compaction {loss} records of {name}. Its cleanup.policy must be delete."
        elif sample.compacted:
            yield (
                f"{name} is compacted, so Kafka may remove events that share a key before a "
                "worker has read them. Set cleanup.policy=delete on it."
            )


def _parse_problems(samples: Mapping[str, TopicSample]) -> Iterator[str]:
    for name, sample in samples.items():
        if not sample.records:
            yield f"{name} is empty. Is it the right topic, and is its producer running?"
        elif sample.malformed.total() > MALFORMED_SHARE * sample.records:
            [(reason, _)] = sample.malformed.most_common(1)
            fix = "Send msgpack maps or JSON objects."
            if "is missing" in reason or reason.startswith("`"):
                fix = "Say under [fields] where the events keep it."
            if "`experiment` is missing" in reason:
                fix += " If they name none, set default_experiment."
            yield f"records of {name} are malformed: {printable(reason)}. {fix}"
        elif sample.ignored:
            kinds = np.unique(sample.rows["flags"] & CLICK).tolist()
            for side in set(sample.sides).difference(kinds):
                key = "click_types" if side == CLICK else "impression_types"
                yield f"no event of {name} has a type in {key}. List yours under [fields]."


def _join_problems(found: Rates) -> Iterator[str]:
    if found.duplicate_impressions > LOST_SHARE * found.impressions:
        yield (
            "many impressions repeat an id, and count once. If the id is unique only within a "
            'request, join two paths: impression_id = ["request.id", "imp.id"].'
        )
    unmatched = "clicks carry ids that no impression has. Map impression_id to one id on both sides"
    more = ", or sample more with --records." if found.short else "."
    fixes = [
        (found.unmatched, unmatched + more),
        (found.in_other_experiment, "clicks name another experiment than their impressions do."),
        (found.late, "clicks come after the window. Raise `window`."),
        (found.early, "clicks are timed before their impressions. Fix clocks, or raise `grace`."),
    ]
    yield from (f"many {fix}" for count, fix in fixes if count > LOST_SHARE * found.judged)


def _suggestion(sampler: Sampler, samples: Mapping[str, TopicSample], settings: Settings) -> str:
    events = {name: sampler.events(sample) for name, sample in samples.items()}
    impressions = [event for name in settings.impression_topics for event in events[name]]
    clicks = [event for name in settings.click_topics for event in events[name]]
    return suggest(impressions, clicks, settings)
