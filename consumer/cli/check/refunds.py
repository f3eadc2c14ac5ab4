"""Refunds and failed payments among a goal's events. They have positive amounts, as sales do."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from consumer.cli.check import vocabulary
from consumer.cli.check.findings import FEW, Finding, Note, Problem
from consumer.cli.check.kinds import Draft
from consumer.cli.check.survey import Columns
from consumer.input.events import Mask
from consumer.settings.paths import Path, spell_path


class Marker(NamedTuple):
    """What sets some events apart: a type, a status or a flag."""

    path: Path
    values: frozenset[str]


def judge_refunds(name: str, given: Draft) -> Iterator[Finding]:
    if not given.events.share(given.side.reward):
        return
    if unpaid := _unpaid(given):
        yield Problem(
            f"events whose `{spell_path(unpaid.path)}` is {min(unpaid.values)[:60]!r} have "
            f"amounts, so `{name}` counts them as sales. List the types that are."
        )
    if marker := _taken_for_sales(given):
        yield Problem(
            f"events whose `{spell_path(marker.path)}` is {min(marker.values)[:60]!r} have "
            f"positive amounts, so `{name}` counts them as sales. List them in a goal's "
            "`refund_types`."
        )
    elif left_out := _left_out(given):
        yield Note(
            f"`{name}` leaves out {min(left_out)[:60]!r}, so refunds are not taken off. A goal's "
            "`refund_types` does that."
        )


def set_refunds_apart(given: Draft, draft: Draft) -> None:
    """A user who has listed the types may have left refunds out on purpose."""
    if not draft.events.share(draft.side.reward):
        return
    if unpaid := _unpaid(draft):
        draft.take(unpaid.path, frozenset(draft.events.groups(unpaid.path)) - unpaid.values)
    if draft.types != given.types and (left_out := _left_out(draft)):
        draft.take(draft.side.type[0], draft.types | left_out)
    if marker := _taken_for_sales(draft):
        if marker.path != draft.side.type[0]:
            draft.take(marker.path, frozenset(draft.types and draft.events.groups(marker.path)))
        draft.refund_types |= marker.values


def refunds_beside(draft: Draft) -> Columns:
    """Those on its topics, whether or not it takes them."""
    everything = draft.everything
    masks = _refunds_by(everything, draft.side.type[0]).values()
    return everything.pick(_any_of(masks, everything))


def _taken_for_sales(draft: Draft) -> Marker | None:
    """A goal that has nothing but refunds is there to watch them."""
    events = draft.events
    is_positive = events.amounts(draft.side.reward[0]) > 0
    for type_, mask in events.groups(draft.side.type[0]).items():
        if type_ in draft.refund_types:
            is_positive &= ~mask
    for path in _marking_paths(draft):
        groups = _refunds_by(events, path)
        values = frozenset(value for value, mask in groups.items() if is_positive[mask].any())
        if values and not _any_of(groups.values(), events).all():
            return Marker(path, values)
    return None


def _unpaid(draft: Draft) -> Marker | None:
    """An order that was paid before it was cancelled is no further sale, but a duplicate."""
    events, side = draft.events, draft.side
    ids = events.keys(side.reward_id[0]) if side.reward_id else np.zeros(len(events), np.uint64)
    is_positive = events.amounts(side.reward[0]) > 0
    for path in _marking_paths(draft):
        groups = {v: mask for v, mask in events.groups(path).items() if vocabulary.is_unpaid(v)}
        groups = {v: mask for v, mask in groups.items() if v not in draft.refund_types}
        unpaid = _any_of(groups.values(), events)
        is_new = (ids == 0) | ~np.isin(ids, ids[~unpaid])
        if not unpaid.all() and (unpaid & is_positive & is_new).sum() > FEW * len(events):
            return Marker(path, frozenset(groups))
    return None


def _marking_paths(draft: Draft) -> list[Path]:
    named = draft.events.named("type") + draft.events.named("status")
    return list(dict.fromkeys([*draft.side.type, *named]))


def _any_of(masks: Iterable[Mask], events: Columns) -> Mask:
    return reduce(or_, masks, np.zeros(len(events), bool))


def _left_out(draft: Draft) -> frozenset[str]:
    """The types of refunds that have amounts where the orders do."""
    everything = draft.everything
    has_amount = everything.have(draft.side.reward)
    groups = _refunds_by(everything, draft.side.type[0]) if draft.types else {}
    return (
        frozenset(type_ for type_, mask in groups.items() if has_amount[mask].all()) - draft.types
    )


def _refunds_by(events: Columns, path: Path) -> dict[str, Mask]:
    return {v: mask for v, mask in events.groups(path).items() if vocabulary.is_refund(path, v)}
