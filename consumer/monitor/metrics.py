"""The catalogue as Prometheus reads it. Values are read at each scrape, never pushed."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client.samples import Sample

from consumer.core import limits
from consumer.core.decision import Decision
from consumer.monitor.catalogue import CATALOGUE, Scrape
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
        return Scrape(self._worker.view(), owned[:fitting], arms, left_out=owned[fitting:])


def _never_dipping(before: float, now: float) -> float:
    """A unit moves to another arm when an earlier impression is read. Prometheus would take that
    dip for a restart, and add the whole count to the rate again."""
    return max(before, now) if now > before / 2 else now


def _arm_series(decision: Decision) -> int:
    """An arm counts against the limit once for each goal."""
    return len(decision.arms) * (1 + len(decision.watched or ()))
