"""The catalogue as Prometheus reads it. Values are read at each scrape, never pushed."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client.samples import Sample

from consumer.core import limits
from consumer.monitor.catalogue import CATALOGUE, Scrape
from consumer.monitor.view import Watched

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    def __init__(self, worker: Watched) -> None:
        self._worker = worker
        self._process = prometheus_client.ProcessCollector(registry=None)

    def text(self) -> bytes:
        return prometheus_client.generate_latest(self)

    def collect(self) -> Iterator[prometheus_client.Metric]:
        scrape = self._scrape()
        for metric in CATALOGUE:
            name = metric.name
            family = prometheus_client.Metric(name.removesuffix("_total"), metric.help, metric.kind)
            family.samples = [
                Sample(name, labels, value)
                for labels, value in metric.series(scrape)
                if value is not None
            ]
            yield family
        yield from self._process.collect()

    def _scrape(self) -> Scrape:
        owned = self._worker.owned()
        room, fitting = limits.MAX_METRIC_ARMS, 0
        while fitting < len(owned) and (room := room - len(owned[fitting].arms)) >= 0:
            fitting += 1
        arms = [
            ({"experiment": decision.experiment, "arm": arm.arm}, arm)
            for decision in owned[:fitting]
            for arm in decision.arms
        ]
        return Scrape(self._worker.view(), owned[:fitting], arms, left_out=owned[fitting:])
