"""The catalogue as Prometheus reads it. Values are read at each scrape, never pushed."""

from collections.abc import Iterator, Sequence

import prometheus_client
from prometheus_client.samples import Sample

from consumer.core import limits
from consumer.core.decision import Decision, Segment, largest_segments, segment_name
from consumer.monitor.catalogue import CATALOGUE, Labels, Scrape
from consumer.monitor.view import Watched

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    def __init__(self, worker: Watched) -> None:
        self._worker = worker
        self._process = prometheus_client.ProcessCollector(registry=None)
        self._highest: dict[tuple[str, ...], float] = {}  # of the counters of units

    def text(self) -> bytes:
        return prometheus_client.generate_latest(self)

    def collect(self) -> Iterator[prometheus_client.Metric]:
        scrape, before, highest = self._scrape(), self._highest, {}
        per_unit = {each.experiment for each in scrape.decisions if each.per == "unit"}
        for metric in CATALOGUE:
            name = metric.name
            family = prometheus_client.Metric(name.removesuffix("_total"), metric.help, metric.kind)
            family.samples = [
                Sample(name, labels, value)
                for labels, value in metric.series(scrape)
                if value is not None
            ]
            if per_unit and metric.kind == "counter":
                for place, (_, labels, value, *_) in enumerate(family.samples):
                    if labels.get("experiment") in per_unit:
                        key = name, *labels.values()
                        highest[key] = _never_dipping(before.get(key, 0), value)
                        family.samples[place] = Sample(name, labels, highest[key])
            yield family
        self._highest = highest
        yield from self._process.collect()

    def _scrape(self) -> Scrape:
        owned = self._worker.owned()
        room, fitting = limits.MAX_METRIC_ARMS, 0
        while fitting < len(owned) and (room := room - _arm_series(owned[fitting])) >= 0:
            fitting += 1
        arms = [
            ({"experiment": decision.experiment, "arm": arm.arm}, arm)
            for decision in owned[:fitting]
            for arm in decision.arms
        ]
        segments = list(_segments(owned[:fitting], room))
        return Scrape(self._worker.view(), owned[:fitting], arms, segments, owned[fitting:])


def _segments(
    decisions: Sequence[Decision], room: int
) -> Iterator[tuple[Labels, Decision, Segment]]:
    """They get only the room that whole arms have left."""
    for decision in decisions:
        if decision.segments and room >= len(decision.arms):
            count = min(limits.MAX_METRIC_SEGMENTS, room // len(decision.arms))
            for segment in largest_segments(decision, count):
                room -= len(decision.arms)
                labels = {"experiment": decision.experiment, "segment": segment_name(segment)}
                yield labels, decision, segment


def _never_dipping(before: float, now: float) -> float:
    """A unit moves to another arm when an earlier impression is read. Prometheus would take that
    dip for a restart, and add the whole count to the rate again."""
    return max(before, now) if now > before / 2 else now


def _arm_series(decision: Decision) -> int:
    """An arm counts against the limit once for each goal."""
    return len(decision.arms) * (1 + len(decision.watched or ()))
