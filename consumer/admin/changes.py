"""What a declaration changes, in words."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from consumer.core.commands import Standing
from consumer.core.experiment import Declaration
from consumer.settings.experiments import table_of

_NAMES_SHOWN = 5


class Change(NamedTuple):
    """What `apply` does to one experiment. One that has "ended" is left as it is."""

    experiment: str
    kind: Literal["declared", "changed", "unchanged", "ended"]
    details: tuple[str, ...] = ()
    loss: str | None = None  # which counts it discards


def change(name: str, before: Standing, after: Standing) -> Change:
    assert after.declaration is not None
    loss = _loss(before, after)
    if before.declaration is None:
        count = len(after.listed)
        details = [f"{count} arm{'s' * (count > 1)}"]
        if left_out := before.arms - after.listed:
            details.append(f"no weight for {listed(left_out)}")
        return Change(name, "declared", tuple(details), loss)
    differences = tuple(_differences(before.declaration, after.declaration))
    return Change(name, "changed" if differences or loss else "unchanged", differences, loss)


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _NAMES_SHOWN
    return ", ".join(map(repr, ordered[:_NAMES_SHOWN])) + (f" and {more:,} more" * (more > 0))


def _loss(before: Standing, after: Standing) -> str | None:
    if before.per and not after.per:
        return f"all its counts, which are per {before.per}"
    if forgotten := set(before.goals).difference(after.goals):
        return f"its counts in {listed(forgotten)}"
    return None


def _differences(old: Declaration, new: Declaration) -> Iterator[str]:
    if added := set(new.arms).difference(old.arms):
        yield f"added {listed(added)}"
    if removed := set(old.arms).difference(new.arms):
        yield f"removed {listed(removed)}"
    was, now = (table_of(each) | {"control": each.control or each.arms[0]} for each in (old, new))
    for key in was | now:
        if key != "arms" and was.get(key) != now.get(key):
            yield f"{key} from {_setting(was.get(key))} to {_setting(now.get(key))}"
    if (old.holdout or 0) != (new.holdout or 0) and old.holdout:
        yield "lift is measured afresh"


def _setting(value: Any) -> str:
    return "the default" if value is None else repr(value)
