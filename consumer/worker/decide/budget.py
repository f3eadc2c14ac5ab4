"""Shares `max_pending` among the shards, so that one busy shard may use nearly all of it."""

from collections.abc import Iterable

_SLACK = 1.05


def fair_share(total: int, others: Iterable[int]) -> int:
    """The most that a shard may hold when the others keep theirs, up to that same amount."""
    sizes = sorted(others)
    sharing = len(sizes) + 1
    for size in sizes:
        if size * sharing >= total:
            break
        total, sharing = total - size, sharing - 1
    return max(1, total // sharing)


def needs_new_limit(held: int, limit: int, share: int) -> bool:
    """Limits go through the journal, so one is written only when it will make a difference."""
    return held > share or (held * 2 > limit and share > limit * _SLACK)
