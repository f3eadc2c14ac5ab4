import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from consumer.core import limits
from consumer.core.decision import Segment
from consumer.monitor.catalogue import CATALOGUE, DROP_REASONS
from consumer.monitor.metrics import Metrics
from consumer.monitor.view import ShardView, View
from tests.support.watched import AWKWARD_NAMES, FakeWorker, arm, busy_worker, decision

DOCS = Path(__file__).parents[3] / "docs" / "metrics.md"


def scrape(worker):
    families = text_string_to_metric_families(Metrics(worker).text().decode())
    return [sample for family in families for sample in family.samples]


def values(samples, name, label=None):
    return {s.labels.get(label): s.value for s in samples if s.name == name}


def test_arms_show_their_decision():
    arms = [arm("a", 1000, 50, weight=0.25), arm("new", 0, 0, weight=0.75)]
    samples = scrape(FakeWorker(decision("banner", arms, best_arm="new", winner="a")))
    expected = {
        "ucb_impressions_total": {"a": 1000, "new": 0},
        "ucb_clicks_total": {"a": 50, "new": 0},
        "ucb_mean_reward": {"a": 0.05},
        "ucb_lower_bound": {"a": arms[0].lower},
        "ucb_upper_bound": {"a": arms[0].upper},
        "ucb_weight": {"a": 0.25, "new": 0.75},
        "ucb_best_arm": {"a": 0, "new": 1},
        "ucb_winner": {"a": 1},
    }
    assert {name: values(samples, name, "arm") for name in expected} == expected


def test_a_counter_does_not_dip_when_a_unit_moves_to_another_arm():
    worker, seen = FakeWorker(), []
    metrics = Metrics(worker)
    for units in 100, 99, 101, 3:
        worker.publish(decision("checkout", [arm("a", units, 1)], per="unit"))
        seen += re.findall(r"^ucb_impressions_total\S* (\d+)", metrics.text().decode(), re.M)
    assert seen == ["100", "100", "101", "3"]


def test_any_name_survives_as_a_label():
    worker = FakeWorker(*(decision(name, [arm(name)]) for name in AWKWARD_NAMES))
    labels = [sample.labels for sample in scrape(worker) if sample.name == "ucb_weight"]
    assert labels == [{"experiment": name, "arm": name} for name in AWKWARD_NAMES]


def test_only_whole_experiments_are_exported_in_order_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_METRIC_ARMS", 10)
    for sizes, exported, left_out in [((4, 6, 1), "ab", 1), ((4, 7, 1), "a", 8)]:
        samples = scrape(FakeWorker(*map(decision, "abc", sizes, strict=False)))
        assert "".join(values(samples, "ucb_weight", "experiment")) == exported
        assert values(samples, "ucb_unexported_arms") == {None: left_out}


def test_the_largest_segments_get_the_room_that_arms_leave(monkeypatch):
    segments = tuple(
        Segment({"user": str(n)}, "a", (n, 0), (n / 4, 0), (0.75, 0.25)) for n in range(100)
    )
    worker = FakeWorker(decision("a", [arm("a"), arm("b")], segments=segments), decision("b", 3))
    samples = scrape(worker)
    assert values(samples, "ucb_segments", "experiment") == {"a": 99}
    assert values(samples, "ucb_segment_weight", "arm") == {"a": 0.75, "b": 0.25}
    means = values(samples, "ucb_segment_mean_reward", "segment")
    assert means == {f"user={n}": 0.25 for n in range(84, 100)}
    monkeypatch.setattr(limits, "MAX_METRIC_ARMS", 10)
    samples = scrape(worker)
    assert list(values(samples, "ucb_segment_impressions", "segment")) == ["user=99", "user=98"]
    assert values(samples, "ucb_unexported_arms") == {None: 0}


def test_no_value_gives_two_segments_one_label():
    contexts = [{}, {"a": "x", "b": "y"}, {"a": "x, b=y"}, {"a": "'x, b=y'"}, {"a=x, b": "y"}]
    segments = tuple(Segment(context, "a", (1,), (0,), (1,)) for context in contexts)
    samples = scrape(FakeWorker(decision("e", [arm("a")], segments=segments)))
    assert len(values(samples, "ucb_segment_weight", "segment")) == len(contexts)


def test_a_restoring_shard_shows_its_progress_but_not_its_partial_totals():
    shards = {
        0: ShardView(None, dropped={"late_click": 4}),
        1: ShardView(70, dropped={"malformed": 9}),
    }
    samples = scrape(FakeWorker(view=View(shards=shards)))
    assert values(samples, "ucb_restore_remaining_records", "shard") == {"0": 0, "1": 70}
    assert values(samples, "ucb_evicted_entries_total", "shard") == {"0": 0}
    drops = values(samples, "ucb_events_dropped_total", "reason")
    assert drops == dict.fromkeys(DROP_REASONS, 0) | {"late_click": 4}


def test_operators_can_sum_lag_and_read_times_in_seconds():
    shards = {0: ShardView(None, lag=2, stream_time_ms=1500), 1: ShardView(None, lag=3)}
    view = View(shards=shards, lag={("clicks", 0): 10, ("impressions", 0): 100})
    samples = scrape(FakeWorker(decision("a", time_ms=2500), decision("b", time_ms=500), view=view))
    assert sum(sample.value for sample in samples if sample.name == "ucb_lag_records") == 115
    assert values(samples, "ucb_stream_time_seconds", "shard") == {"0": 1.5}
    assert values(samples, "ucb_decision_time_seconds") == {None: 2.5}


def test_the_catalogue_names_the_labels_that_are_exported():
    exported = {}
    for sample in scrape(busy_worker()):
        if not sample.name.startswith("process_"):
            exported.setdefault(sample.name, set()).update(sample.labels)
    assert exported == {metric.name: set(metric.labels) for metric in CATALOGUE}


def test_the_docs_list_every_metric_and_reason():
    rows = [
        line.strip("| ").split(" | ")
        for line in DOCS.read_text().splitlines()
        if line.startswith("| `")
    ]
    rows = [[cell.replace("`", "") for cell in row] for row in rows]
    metrics = [
        (name, tuple(re.findall(r"\w+", labels)), text)
        for name, labels, text in (r for r in rows if len(r) == 3)
    ]
    assert metrics == [(metric.name, metric.labels, metric.help) for metric in CATALOGUE]
    assert tuple(row[0] for row in rows if len(row) == 2) == DROP_REASONS
