"""Every metric that a worker exports. A test holds docs/metrics.md to this list."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from consumer.core.decision import ArmDecision, Decision, Segment
from consumer.monitor.view import ShardView, View

# Exported from zero: Prometheus sees no increase in a series that is born above it.
DROP_REASONS = (
    "malformed",
    "ignored_type",
    "unreadable_batch",
    "lost_to_retention",
    "lost_to_compaction",
    "duplicate_impression",
    "duplicate_click",
    "late_click",
    "unmatched_click",
    "unwatched_goal",
    "no_unit",
    "ended_experiment",
    "deleted_experiment",
    "too_many_arms",
    "too_many_experiments",
    "refused_declaration",
)

Labels = dict[str, str]
Series = Iterable[tuple[Labels, float | None]]  # a series with no value is not exported


class Scrape(NamedTuple):
    """What one scrape reads."""

    view: View
    decisions: Sequence[Decision]  # those within the limit on arms
    arms: Sequence[tuple[Labels, ArmDecision]]  # theirs
    segments: Sequence[tuple[Labels, Decision, Segment]]  # the largest of theirs
    left_out: Sequence[Decision]


class Metric(NamedTuple):
    name: str
    labels: tuple[str, ...]
    series: Callable[[Scrape], Series]
    help: str

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        return "counter" if self.name.endswith("_total") else "gauge"


def _arm(name: str, field: str, help: str) -> Metric:
    def series(scrape: Scrape) -> Series:
        return ((labels, getattr(arm, field)) for labels, arm in scrape.arms)

    return Metric(name, ("experiment", "arm"), series, help)


def _gain(name: str, field: str, help: str) -> Metric:
    def series(scrape: Scrape) -> Series:
        return ((labels, getattr(arm.gain, field)) for labels, arm in scrape.arms if arm.gain)

    return Metric(name, ("experiment", "arm"), series, help)


def _watched(name: str, field: str, help: str) -> Metric:
    def series(scrape: Scrape) -> Series:
        for decision in scrape.decisions:
            for goal, results in (decision.watched or {}).items():
                for arm, result in zip(decision.arms, results, strict=True):
                    labels = {"experiment": decision.experiment, "arm": arm.arm, "goal": goal}
                    yield labels, getattr(result, field)

    return Metric(name, ("experiment", "arm", "goal"), series, help)


def _segment(name: str, read: Callable[[Segment, int], float | None], help: str) -> Metric:
    def series(scrape: Scrape) -> Series:
        for labels, decision, segment in scrape.segments:
            for place, arm in enumerate(decision.arms):
                yield labels | {"arm": arm.arm}, read(segment, place)

    return Metric(name, ("experiment", "segment", "arm"), series, help)


def _experiment(name: str, read: Callable[[Decision], float | None], help: str) -> Metric:
    def series(scrape: Scrape) -> Series:
        return (({"experiment": each.experiment}, read(each)) for each in scrape.decisions)

    return Metric(name, ("experiment",), series, help)


def _shard(name: str, read: Callable[[ShardView], float | None], help: str) -> Metric:
    def series(scrape: Scrape) -> Series:
        return (({"shard": number}, read(shard)) for number, shard in _live_shards(scrape))

    return Metric(name, ("shard",), series, help)


def _worker(name: str, read: Callable[[Scrape], float | None], help: str) -> Metric:
    return Metric(name, (), lambda scrape: [({}, read(scrape))], help)


def _live_shards(scrape: Scrape) -> Iterator[tuple[str, ShardView]]:
    """A restoring shard's totals climb from zero, which rate() would take for new events."""
    for number, shard in scrape.view.shards.items():
        if shard.restore_remaining is None:
            yield str(number), shard


def _best_arms(scrape: Scrape) -> Series:
    best = {each.experiment: each.best_arm for each in scrape.decisions}
    return ((labels, arm.arm == best[labels["experiment"]]) for labels, arm in scrape.arms)


def _winners(scrape: Scrape) -> Series:
    for each in scrape.decisions:
        if each.winner is not None:
            yield {"experiment": each.experiment, "arm": each.winner}, 1


def _segment_count(decision: Decision) -> int | None:
    return sum(any(each.impressions) for each in decision.segments) if decision.segments else None


def _segment_mean(segment: Segment, arm: int) -> float | None:
    return segment.reward[arm] / segment.impressions[arm] if segment.impressions[arm] else None


def _drops(scrape: Scrape) -> Series:
    for number, shard in _live_shards(scrape):
        for reason, count in {**dict.fromkeys(DROP_REASONS, 0), **shard.dropped}.items():
            yield {"shard": number, "reason": reason}, count


def _own_drops(scrape: Scrape) -> Series:
    for each in scrape.decisions:
        for reason, count in (each.dropped or {}).items():
            yield {"experiment": each.experiment, "reason": reason}, count


def _lags(scrape: Scrape) -> Series:
    for (topic, partition), lag in scrape.view.lag.items():
        yield {"stage": "ingest", "topic": topic, "partition": str(partition)}, lag
    for number, shard in scrape.view.shards.items():
        yield {"stage": "decide", "partition": str(number)}, shard.lag


def _restores(scrape: Scrape) -> Series:
    for number, shard in scrape.view.shards.items():
        yield {"shard": str(number)}, shard.restore_remaining or 0


def _decision_time(scrape: Scrape) -> float | None:
    owned = (*scrape.decisions, *scrape.left_out)
    return _seconds(max((each.time_ms for each in owned), default=None))


def _seconds(time_ms: int | None) -> float | None:
    return None if time_ms is None else time_ms / 1000


# fmt: off
CATALOGUE = (
    _arm("ucb_impressions_total", "impressions", "Impressions counted."),
    _arm("ucb_clicks_total", "clicks", "Clicks credited to the arm."),
    _arm("ucb_mean_reward", "mean", "Reward per impression."),
    _arm("ucb_lower_bound", "lower", "Lower end of the interval around the mean."),
    _arm("ucb_upper_bound", "upper", "Upper end of the interval around the mean."),
    _arm("ucb_weight", "weight", "Share of traffic that the arm should get."),
    _gain("ucb_gain_ratio", "estimate",
          "Gain in reward per impression over the control: 0.1 is 10%."),
    _gain("ucb_gain_lower_ratio", "lower", "Lower end of the interval around the gain."),
    _gain("ucb_gain_upper_ratio", "upper", "Upper end of the interval around the gain."),
    Metric("ucb_best_arm", ("experiment", "arm"), _best_arms,
           "1 for the arm to serve next, otherwise 0."),
    Metric("ucb_winner", ("experiment", "arm"), _winners,
           "1 for an arm known to be best. Other arms have no series."),

    _experiment("ucb_holdout_ratio", lambda d: d.holdout,
                "Share of units that are served evenly."),
    _experiment("ucb_lift_ratio", lambda d: d.lift.estimate if d.lift else None,
                "Lift in reward per impression over the holdout: 0.1 is 10%."),
    _experiment("ucb_lift_lower_ratio", lambda d: d.lift.lower if d.lift else None,
                "Lower end of the interval around the lift."),
    _experiment("ucb_lift_upper_ratio", lambda d: d.lift.upper if d.lift else None,
                "Upper end of the interval around the lift."),

    _watched("ucb_watched_clicks_total", "clicks", "Impressions or units that a goal rewarded."),
    _watched("ucb_watched_mean_reward", "mean", "A watched goal's reward per impression or unit."),
    _watched("ucb_watched_lower_bound", "lower", "Lower end of the interval around that mean."),
    _watched("ucb_watched_upper_bound", "upper", "Upper end of the interval around that mean."),
    Metric("ucb_experiment_dropped_events", ("experiment", "reason"), _own_drops,
           "The experiment's own drops. It falls when an event that was given up joins after all."),

    _experiment("ucb_segments", _segment_count, "Segments that have had impressions."),
    _segment("ucb_segment_impressions", lambda s, arm: s.impressions[arm],
             "The arm's impressions in the segment."),
    _segment("ucb_segment_mean_reward", _segment_mean, "Its reward per impression there."),
    _segment("ucb_segment_weight", lambda s, arm: s.weights[arm],
             "Share of the segment's traffic that it should get."),

    Metric("ucb_events_dropped_total", ("shard", "reason"), _drops,
           "Events that were not counted."),
    Metric("ucb_lag_records", ("stage", "topic", "partition"), _lags,
           "Records still to read: input for ingest, journal for decide."),
    Metric("ucb_restore_remaining_records", ("shard",), _restores,
           "Snapshot and journal records to read before the shard is live."),
    _shard("ucb_stream_time_seconds", lambda s: _seconds(s.stream_time_ms),
           "Event time that every input partition has reached."),
    _shard("ucb_pending_entries", lambda s: s.pending,
           "Ids held for the join and for removing repeats."),
    _shard("ucb_evicted_entries_total", lambda s: s.evicted,
           "Ids let go early because max_pending was reached."),
    _shard("ucb_shared_rewards_read_total", lambda s: s.shared_read,
           "Rewards that named no experiment. Every shard reads all of them."),
    _shard("ucb_shared_rewards_matched_total", lambda s: s.shared_matched,
           "Those that were credited in at least one experiment of the shard."),
    _shard("ucb_experiments", lambda s: s.experiments, "Experiments in the shard."),
    _shard("ucb_forgotten_experiments_total", lambda s: s.forgotten,
           "Dormant learnt experiments that were removed to make room."),
    _shard("ucb_snapshots_total", lambda s: s.snapshots, "Snapshots that this worker took."),
    _shard("ucb_trim_denied", lambda s: s.trim_denied,
           "1 if the broker refuses to delete old journal records."),

    _worker("ucb_healthy", lambda s: s.view.problem is None, "1 if /healthz passes."),
    _worker("ucb_ready", lambda s: s.view.waiting_for is None, "1 if /readyz passes."),
    _worker("ucb_records_read_total", lambda s: s.view.records_read,
            "Input records that this process read."),
    _worker("ucb_retimed_events_total", lambda s: s.view.retimed,
            "Events whose time, in the future or before 1970, this process replaced."),
    _worker("ucb_straggling_events_total", lambda s: s.view.straggling,
            "Events that this process read over grace behind their partition's safe time."),
    _worker("ucb_decisions_published_total", lambda s: s.view.decisions_published,
            "Decisions that this process published."),
    _worker("ucb_decision_time_seconds", _decision_time,
            "When the newest decision of this worker's experiments was published."),
    _worker("ucb_unexported_arms", lambda s: sum(len(each.arms) for each in s.left_out),
            "Arms that have no series because the worker has too many."),
)
# fmt: on
