"""What a reward is worth, and what tells one order from another."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from consumer.cli.check import vocabulary
from consumer.cli.check.findings import FEW, MANY, Finding, Note, Problem, distinct
from consumer.cli.check.kinds import Draft
from consumer.cli.check.refunds import refunds_beside
from consumer.cli.check.survey import Columns
from consumer.cli.check.vocabulary import ORDER, kind_of
from consumer.settings.paths import Path, Side, spell_path, spell_paths

_DEFAULT = Side()
_MONEY = re.compile(r"-?\d{1,9}([.,]\d{1,2})?")


def find_amounts(
    name: str, given: Draft, draft: Draft, others: Sequence[Draft]
) -> Iterator[Finding]:
    """`others` are the other goals, as they were given."""
    order_ids = [path for path in draft.events.named("reward_id") if _tells_apart(draft, path)]
    labels = name, *draft.types, *draft.topics
    are_orders = bool(order_ids) or ORDER in map(kind_of, labels)
    if given.side.reward:
        yield from _find_reward(name, given, draft, others, are_orders)
    if given.side.reward_id:
        yield from _find_order_id(name, draft, order_ids, are_orders)


def _find_reward(
    name: str, given: Draft, draft: Draft, others: Sequence[Draft], are_orders: bool
) -> Iterator[Finding]:
    mapped, events = given.side.reward, draft.events
    if events.share(mapped) < 1 - FEW:
        amounts = _amounts(draft, are_orders)
        if amounts and events.share((amounts[0],)) > events.share(mapped):
            draft.set(reward=(amounts[0],))
    found = draft.side.reward
    is_another_goals = any(o.topics == draft.topics and o.side.reward == found for o in others)

    if having := given.events.have(mapped).sum():
        if missing := len(given.events) - having:
            # Some producers leave out a reward of 1, and send only those of 0.
            values = given.events.amounts(mapped[0])
            are_amounts = not np.isin(values[given.events.have(mapped)], [0, 1]).all()
            yield (Problem if are_amounts and missing > FEW * len(given.events) else Note)(
                f"{missing:,} of {len(given.events):,} rewards of `{name}` have no "
                f"`{spell_paths(mapped)}`, and are worth 1 beside the others' amounts. Send it "
                "with all, or make them two goals."
            )
    elif found != mapped and is_another_goals and mapped == _DEFAULT.reward:
        draft.set(reward=mapped)  # this goal counts the orders, and that one their amounts
    elif found != mapped:
        yield Problem(
            f"rewards of `{name}` have `{spell_paths(found)}`, which no setting maps, so each is "
            "worth 1. Map it as `reward`, or set reward = [] if that is meant."
        )
    elif mapped != _DEFAULT.reward and not any(d.events.share(mapped) for d in (draft, *others)):
        draft.set(reward=_DEFAULT.reward)
        yield Problem(f"no reward of `{name}` has `{spell_paths(mapped)}`, so each is worth 1.")


def _amounts(draft: Draft, are_orders: bool) -> list[Path]:
    """The likeliest first. An order's total may have any name, if it looks like money."""
    events, refunds = draft.events, refunds_beside(draft)
    named = events.named("reward") + events.named("price") * are_orders
    paths = [path for path in named if _are_numbers(events, path)]
    if are_orders and not paths:
        paths = [p for p, whole in events.paths.items() if vocabulary.may_be_total(whole)]
        paths = [path for path in paths if _is_money(events, path)]
        paths.sort(key=lambda path: -np.nansum(abs(events.amounts(path))))
    return sorted(paths, key=lambda p: [some.share((p,)) < 1 - FEW for some in (events, refunds)])


def _find_order_id(
    name: str, draft: Draft, order_ids: Sequence[Path], are_orders: bool
) -> Iterator[Finding]:
    events, mapped = draft.events, draft.side.reward_id
    if events.share(mapped) >= 1 - MANY:
        if order_ids and not _tells_apart(draft, mapped[0]):
            draft.set(reward_id=(order_ids[0],))
        return
    ids = list(order_ids)
    if are_orders or events.share(draft.side.reward) > 0.5:
        own = [path for path in events.paths if vocabulary.is_own_id(path)]
        ids += [path for path in own if _tells_apart(draft, path)]
    if not ids:
        return
    draft.set(reward_id=(ids[0],))
    if are_orders and (seconds := _second_orders(draft)):
        yield Problem(
            f"{seconds:,} rewards of `{name}` are second orders, by `{spell_path(ids[0])}`, and "
            "are dropped as duplicates. Map it as `reward_id`, or set reward_id = [] to count "
            "only the first."
        )


def _second_orders(draft: Draft) -> int:
    events, side = draft.events, draft.side
    join = side.impression_id if events.share(side.impression_id) > 0.5 else side.unit
    having = events.have(join)
    whose = [events.keys(path)[having] for path in join + side.experiment]
    return distinct(*whose, events.keys(side.reward_id[0])[having]) - distinct(*whose)


def _are_numbers(events: Columns, path: Path) -> bool:
    """Also those that the decoder refuses, such as "19,90": its reason then says what to do."""
    texts = events.texts(path, 20)
    return bool(texts) and all(any(map(str.isdigit, text)) and len(text) < 25 for text in texts)


def _is_money(events: Columns, path: Path) -> bool:
    """It has at most two decimals, and at times some."""
    matches = [_MONEY.fullmatch(text) for text in events.texts(path, 50)]
    return events.share((path,)) > 0.5 and all(matches) and any(m and m[1] for m in matches)


def _tells_apart(draft: Draft, path: Path) -> bool:
    events = draft.events
    is_taken = path in draft.side.unit + draft.side.impression_id
    is_varied = distinct(events.keys(path)) > len(events) / 2
    return not is_taken and is_varied and events.share((path,)) > 0.5
