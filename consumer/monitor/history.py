"""Weights over time, for the page: in this process's memory, and bounded in every direction.

A decision's weights hold until the next, so a trace is a row of steps. It covers all the time since
it began: when it is full, neighbouring steps are averaged in pairs, and it grows coarser.
"""

import heapq
import threading
from collections.abc import Mapping
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from consumer.core.decision import Decision

MAX_TRACES = 100
MAX_STEPS = 128
MAX_STEP_ARMS = 10


class Step(NamedTuple):
    start_ms: int
    end_ms: int
    samples: int
    weights: dict[str, float]  # of the heaviest arms, averaged over the time


class Trace:
    def __init__(self, decision: Decision) -> None:
        self._past: list[Step] = []
        self._samples_per_step = 1
        self._hold(decision, decision.time_ms)

    def steps(self) -> list[Step]:
        """The last is the newest decision, which is never averaged."""
        return [*self._past, self._current]

    def goes_on_with(self, decision: Decision) -> bool:
        """False for a new experiment under the name of a deleted one, whose counts start again."""
        last = self._decision
        if decision.epoch != last.epoch:
            return False
        if decision.version <= last.version:
            return True
        began_later = last.started_ms is not None and (decision.started_ms or 0) > last.started_ms
        reopened = last.ended and not decision.ended
        return not (began_later or reopened or _impressions(decision) < _impressions(last))

    def add(self, decision: Decision) -> None:
        if decision.version <= self._decision.version:
            return
        time_ms = max(decision.time_ms, self._current.start_ms)  # workers' clocks differ
        step, past = self._current._replace(end_ms=time_ms), self._past
        self._hold(decision, time_ms)
        if past and past[-1].samples < self._samples_per_step:
            past[-1] = _merge(past[-1], step)
            return
        if len(past) == MAX_STEPS:
            past[:] = map(_merge, past[::2], past[1::2], strict=True)
            self._samples_per_step *= 2
        past.append(step)

    def _hold(self, decision: Decision, time_ms: int) -> None:
        self._decision = decision
        weights = _heaviest({arm.arm: arm.weight for arm in decision.arms if arm.weight})
        self._current = Step(time_ms, time_ms, 1, weights)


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

    def open(self, decision: Decision) -> list[Step]:
        """The experiment's steps up to this decision. It is traced from now on."""
        with self._lock:
            trace = self._record(decision)
            self._traces[decision.experiment] = self._traces.pop(decision.experiment)
            if len(self._traces) > MAX_TRACES:
                del self._traces[next(iter(self._traces))]
            return trace.steps()

    def _record(self, decision: Decision) -> Trace:
        trace = self._traces.get(decision.experiment)
        if trace is None or not trace.goes_on_with(decision):
            trace = self._traces[decision.experiment] = Trace(decision)
        trace.add(decision)
        return trace


def _impressions(decision: Decision) -> int:
    return sum(arm.impressions for arm in decision.arms)


def _merge(earlier: Step, later: Step) -> Step:
    lengths_ms = [max(1, step.end_ms - step.start_ms) for step in (earlier, later)]
    weights: dict[str, float] = {}
    for step, length_ms in zip((earlier, later), lengths_ms, strict=True):
        for arm, weight in step.weights.items():
            weights[arm] = weights.get(arm, 0) + weight * length_ms / sum(lengths_ms)
    return Step(earlier.start_ms, later.end_ms, earlier.samples + later.samples, _heaviest(weights))


def _heaviest(weights: dict[str, float]) -> dict[str, float]:
    return dict(heapq.nlargest(MAX_STEP_ARMS, weights.items(), key=itemgetter(1)))
