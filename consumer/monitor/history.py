"""Weights over time, for the page: in this process's memory, and bounded in every direction.

A trace covers all the time since it began. When it is full, neighbouring points are averaged
in pairs, so it grows coarser instead of longer.
"""

import heapq
import threading
from collections.abc import Mapping
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from consumer.core.decision import Decision

MAX_TRACES = 100
MAX_POINTS = 128
MAX_POINT_ARMS = 10


class Point(NamedTuple):
    time_ms: int  # of the last decision in it
    samples: int
    weights: dict[str, float]  # of the heaviest arms, averaged over the samples


class Trace:
    def __init__(self, epoch: str) -> None:
        self.epoch = epoch
        self.points: list[Point] = []
        self._version = -1
        self._samples_per_point = 1

    def add(self, decision: Decision) -> None:
        if decision.version == self._version:
            return
        self._version = decision.version
        weights = _heaviest({arm.arm: arm.weight for arm in decision.arms if arm.weight})
        point = Point(decision.time_ms, 1, weights)
        points = self.points
        if points and points[-1].samples < self._samples_per_point:
            points[-1] = _merge(points[-1], point)
            return
        if len(points) == MAX_POINTS:
            points[:] = map(_merge, points[::2], points[1::2])
            self._samples_per_point *= 2
        points.append(point)


class History:
    """Traces of the first experiments seen. One that somebody opens takes the place of another."""

    def __init__(self) -> None:
        self._traces: dict[str, Trace] = {}  # the next to lose its place comes first
        self._lock = threading.Lock()

    def sample(self, published: Mapping[str, Decision]) -> None:
        with self._lock:
            self._traces = {name: t for name, t in self._traces.items() if name in published}
            newcomers = (n for n in published if n not in self._traces and not published[n].ended)
            for name in [*self._traces, *islice(newcomers, MAX_TRACES - len(self._traces))]:
                self._record(published[name])

    def open(self, decision: Decision) -> list[Point]:
        """The experiment's points up to this decision. It is traced from now on."""
        with self._lock:
            trace = self._record(decision)
            self._traces[decision.experiment] = self._traces.pop(decision.experiment)
            if len(self._traces) > MAX_TRACES:
                del self._traces[next(iter(self._traces))]
            return list(trace.points)

    def _record(self, decision: Decision) -> Trace:
        trace = self._traces.get(decision.experiment)
        if trace is None or trace.epoch != decision.epoch:
            trace = self._traces[decision.experiment] = Trace(decision.epoch)
        trace.add(decision)
        return trace


def _merge(earlier: Point, later: Point) -> Point:
    samples = earlier.samples + later.samples
    weights: dict[str, float] = {}
    for point in (earlier, later):
        for arm, weight in point.weights.items():
            weights[arm] = weights.get(arm, 0) + weight * point.samples / samples
    return Point(later.time_ms, samples, _heaviest(weights))


def _heaviest(weights: dict[str, float]) -> dict[str, float]:
    return dict(heapq.nlargest(MAX_POINT_ARMS, weights.items(), key=itemgetter(1)))
