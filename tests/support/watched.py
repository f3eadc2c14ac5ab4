"""A worker that a test moves by hand, for the monitor to show."""

from msgspec import structs

from consumer.core.decision import ArmDecision, Decision, Gain, Lift, Segment, WatchedArm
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


def checkout(**fields):
    """A decision that has every optional part, and arms whose names start alike."""
    start = "Order before midnight and we deliver it "
    control, leader, paused = (start + end for end in ("on Friday", "tomorrow", "for free"))
    arms = [
        structs.replace(arm(paused, 1001, 30, 0.0), gain=Gain(-0.576, None, None), state="paused"),
        arm(control, 1004, 70, 0.0),
        structs.replace(arm(leader, 20_000, 1200, 1.0), gain=Gain(0.123, 0.031, 0.22)),
    ]
    revenue = (
        WatchedArm(0, 0.0, None, None, None),
        WatchedArm(20, 1_005_004.0, 1001.0, 800.0, 1300.0),
        WatchedArm(400, 20_080_000.0, 1004.0, 950.0, 1060.0, Gain(0.003, -0.2, 0.3)),
    )
    segments = (
        Segment({"device": "tv", "country": "DE"}, control, (0, 80, 20), (0, 8, 1), (0, 0.7, 0.3)),
        Segment({"device": "phone"}, leader, (500, 400, 9000), (9, 20, 630), (0, 0.02, 0.98)),
    )
    everything = {
        "control": control,
        "leader": leader,
        "best_arm": control,
        "holdout": 0.1,
        "holdout_arms": (control, leader),
        "lift": Lift(0.41, 0.2, 0.66),
        "watched": {"revenue": revenue},
        "segments": segments,
        "dropped": {"capped": 3, "late_click": 1200},
    }
    return decision("checkout", arms, **everything | fields)


def busy_worker():
    """One that has a value for every metric."""
    shard = ShardView(None, lag=3, stream_time_ms=1_800_000_000_000, dropped={"malformed": 12})
    banner = decision("banner", winner="arm-0001", holdout=0.05, lift=Lift(0.41, 0.2, 0.66))
    revenue = (WatchedArm(4, 80.0, 0.08, 0.03, 0.2),) * 2
    banner = structs.replace(banner, watched={"revenue": revenue}, dropped={"late_click": 2})
    phones = Segment({"device": "phone"}, "arm-0001", (10, 30), (1, 2), (0.3, 0.7))
    banner = structs.replace(banner, segments=(phones,))
    gain = Gain(0.1, -0.05, 0.3)
    awkward = (decision(name, [arm(name, gain=gain)]) for name in AWKWARD_NAMES)
    return FakeWorker(banner, *awkward, view=View(shards={0: shard}, lag={("clicks", 0): 7}))
