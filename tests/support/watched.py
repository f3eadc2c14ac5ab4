"""A worker that a test moves by hand, for the monitor to show."""

from msgspec import structs

from consumer.core.decision import ArmDecision, Decision, Gain, Lift, WatchedArm
from consumer.monitor.view import ShardView, View

AWKWARD_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "a/b?c=d&e#f",
    "50% off + more",
    "back\\slash\nand a new line",
    "..",
    "__proto__",
    "עברית 日本語 🎲",
    "w" * 512,
]


class FakeWorker:
    def __init__(self, *decisions, view=None):
        self.reads = 0
        self.state = view or View()
        self.decisions = {decision.experiment: decision for decision in decisions}

    def publish(self, decision):
        self.decisions = {**self.decisions, decision.experiment: decision}

    def view(self):
        return self.state

    def owned(self):
        return [decision for decision in self.decisions.values() if not decision.ended]

    def published(self):
        self.reads += 1
        return self.decisions


def arm(name, impressions=1000, clicks=50, weight=0.5, gain=None):
    if not impressions:
        return ArmDecision(name, 0, 0, 0.0, None, None, None, None, weight)
    mean = clicks / impressions
    bounds = mean * 0.8, mean * 1.25
    counts = impressions, clicks, float(clicks)
    return ArmDecision(name, *counts, mean, *bounds, bounds[1], weight, gain)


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


def busy_worker():
    """One that has a value for every metric."""
    shard = ShardView(None, lag=3, stream_time_ms=1_800_000_000_000, dropped={"malformed": 12})
    banner = decision("banner", winner="arm-0001", holdout=0.05, lift=Lift(0.41, 0.2, 0.66))
    revenue = (WatchedArm(4, 80.0, 0.08, 0.03, 0.2),) * 2
    banner = structs.replace(banner, watched={"revenue": revenue}, dropped={"late_click": 2})
    gain = Gain(0.1, -0.05, 0.3)
    awkward = (decision(name, [arm(name, gain=gain)]) for name in AWKWARD_NAMES)
    return FakeWorker(banner, *awkward, view=View(shards={0: shard}, lag={("clicks", 0): 7}))
