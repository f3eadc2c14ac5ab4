"""When the shard's owner ends the experiments whose `duration` is over.

The shard already drops their later events, so ending late costs only traffic on the wrong arms.
Ending early would lose rewards that came in time but have not been read yet. So the owner waits
until every side of the input has passed the deadline. A goal that is silent would never pass it,
and is told from one that is behind by standing still.
"""

from consumer.core.records import Expire, Watermark
from consumer.core.shard import Shard

PATIENCE_S = 5.0


class Expiry:
    def __init__(self) -> None:
        self._behind: list[Watermark] | None = None
        self._moved_s = 0.0

    def review(self, shard: Shard, now_s: float) -> list[Expire]:
        time = shard.stream_time()
        deadlines_ms = shard.overdue(time.impressions.safe_ms or 0).values()
        if not deadlines_ms:
            self._behind = None
            return []
        if time.safe_ms is not None and min(deadlines_ms) <= time.safe_ms:
            return [Expire(time.safe_ms)]
        last_ms = max(deadlines_ms)
        behind = [
            mark
            for listing in shard.sources.listed.values()
            for mark in listing.progress.watermarks.values()
            if (mark.latest_ms or 0) < last_ms
        ]
        if behind != self._behind:
            self._behind, self._moved_s = behind, now_s
        return [Expire(last_ms)] if now_s - self._moved_s >= PATIENCE_S else []
