"""What the page shows besides the open experiment. Its size does not grow with their number."""

import heapq
import time
from collections import Counter
from collections.abc import Mapping

from consumer.core.decision import Decision
from consumer.monitor.view import View

PAGE_ROWS = 50


def listing(published: Mapping[str, Decision], search: str, offset: int) -> dict[str, object]:
    """One page of the experiments whose names hold every word of `search`.

    An exact name comes first, and then the running ones.
    """
    names = list(published)
    for word in set(search.casefold().split()):
        names = [name for name in names if word in name.casefold()]
    names.sort(key=lambda name: (published[name].ended, name.casefold(), name))
    if sought := search.strip():
        names.sort(key=lambda name: (name.casefold() != sought.casefold(), name != sought))
    offset = max(0, min(offset, len(names) - 1)) // PAGE_ROWS * PAGE_ROWS
    return {
        "total": len(published),
        "matching": len(names),
        "offset": offset,
        "page_rows": PAGE_ROWS,
        "rows": [_row(published[name]) for name in names[offset : offset + PAGE_ROWS]],
    }


def pipeline(view: View) -> dict[str, object]:
    """This worker's health, summed over its shards and partitions."""
    shards = view.shards.values()
    times_ms = [shard.stream_time_ms for shard in shards if shard.stream_time_ms is not None]
    return {
        "now_ms": time.time_ns() // 1_000_000,
        "problem": view.problem,
        "waiting_for": view.waiting_for,
        "outage": view.outage,
        "shards": len(shards),
        "restore_remaining": sum(shard.restore_remaining or 0 for shard in shards),
        "records_read": view.records_read,
        "lag": sum(view.lag.values()) + sum(shard.lag for shard in shards),
        "stream_time_ms": min(times_ms, default=None),
        "pending": sum(shard.pending for shard in shards),
        "evicted": sum(shard.evicted for shard in shards),
        "trim_denied": any(shard.trim_denied for shard in shards),
        "dropped": sum((Counter(shard.dropped) for shard in shards), Counter[str]()),
    }


def _row(decision: Decision) -> dict[str, object]:
    return {
        "experiment": decision.experiment,
        "arms": len(decision.arms),
        "impressions": sum(arm.impressions for arm in decision.arms),
        "per": decision.per,
        "top_weights": heapq.nlargest(5, (arm.weight for arm in decision.arms)),
        "winner": decision.winner,
        "ended": decision.ended,
    }
