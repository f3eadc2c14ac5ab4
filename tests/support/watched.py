"""A worker that a test moves by hand, for the monitor to show."""

from consumer.core.decision import ArmDecision, Decision
from consumer.monitor.view import View


class FakeWorker:
    def __init__(self, *decisions, view=None):
        self.state = view or View()
        self.decisions = {decision.experiment: decision for decision in decisions}

    def publish(self, decision):
        self.decisions = {**self.decisions, decision.experiment: decision}

    def view(self):
        return self.state

    def owned(self):
        return [decision for decision in self.decisions.values() if not decision.ended]

    def published(self):
        return self.decisions


def arm(name, impressions=1000, clicks=50, weight=0.5):
    if not impressions:
        return ArmDecision(name, 0, 0, 0.0, None, None, None, None, weight)
    mean = clicks / impressions
    bounds = mean * 0.8, mean * 1.25
    return ArmDecision(name, impressions, clicks, float(clicks), mean, *bounds, bounds[1], weight)


def decision(experiment, arms=2, **fields):
    """`arms` is a list of arms, or how many to make up."""
    if isinstance(arms, int):
        arms = [arm(f"arm-{i:04}", 997 + i, 10 + i % 89, 1 / arms) for i in range(arms)]
    defaults = {
        "epoch": "e1",
        "version": 1,
        "time_ms": 1_800_000_000_000,
        "policy": "kl-ucb",
        "best_arm": arms[0].arm,
        "leader": arms[0].arm,
        "winner": None,
    }
    return Decision(experiment=experiment, arms=tuple(arms), **(defaults | fields))
