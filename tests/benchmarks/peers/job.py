"""What the Python peers share: the events, and UCB1 decisions."""

import math

import msgspec

WINDOW_MS = 30 * 60_000
GRACE_MS = 5 * 60_000
DECISION_INTERVAL_S = 0.1
FETCH_BYTES = 4 << 20

LIBRDKAFKA_TUNING = {
    "max.partition.fetch.bytes": FETCH_BYTES,
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,  # its default of a second starves a fast reader
}


class Event(msgspec.Struct, gc=False):
    experiment: str
    impression_id: str
    arm: str | None = None  # a click has none


decode = msgspec.msgpack.Decoder(Event).decode
encode = msgspec.msgpack.encode


def decision(experiment, counts):
    """`counts` is {arm: [impressions, clicks]}."""
    level = 1.5 * math.log(1 + sum(impressions for impressions, _ in counts.values()))
    arms = [
        {"arm": arm, "impressions": n, "clicks": c, "index": c / n + math.sqrt(level / n)}
        for arm, (n, c) in counts.items()
    ]
    best_arm = max(arms, key=lambda arm: arm["index"])["arm"] if arms else None
    return {"experiment": experiment, "best_arm": best_arm, "arms": arms}
