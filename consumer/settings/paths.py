"""Where in an event each field is found, and how such a path is written."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from consumer.errors import InputError

MAX_PATH_STEPS = 16
RECORD = "$"  # a path that starts with this is not looked up in the items of `each`


class Match(NamedTuple):
    """The first item of a list whose `key` has this value."""

    key: str
    value: str


Step = str | int | Match  # a map's key, or a list's item by its place or its content
Path = tuple[Step, ...]  # from the outside inwards
Paths = tuple[Path, ...]


@dataclass(frozen=True)
class Side:
    """The paths for one kind of event. The values at several paths are joined."""

    experiment: Paths = (("experiment",),)
    arm: Paths = (("arm",),)
    impression_id: Paths = (("impression_id",),)
    unit: Paths = (("unit",),)
    reward: Paths = (("reward",),)
    reward_id: Paths = (("reward_id",),)
    holdout: Paths = (("holdout",),)
    type: Paths = (("type",),)
    time: Paths = ()  # with none, the record's timestamp
    time_format: str = ""
    each: Paths = ()  # lists whose items are the events, each within the items of the one before


@dataclass(frozen=True)
class Goal:
    topics: tuple[str, ...]
    types: frozenset[str] = frozenset()
    fields: Side = Side()
    refund_types: frozenset[str] = frozenset()  # further types, whose amounts are subtracted


@dataclass(frozen=True)
class Fields:
    impressions: Side = Side()
    clicks: Side = Side()
    impression_types: frozenset[str] = frozenset({"impression"})
    click_types: frozenset[str] = frozenset({"click"})
    # The user set `type` or its values, so they also filter the topics that are not mixed.
    typed: bool = False
    context: Mapping[str, Path] = field(default_factory=dict)

    def path_of(self, attribute: str) -> Path:
        return self.context.get(attribute, ("context", attribute))


_KEY = r"(?:\\[.\[]|[^.\[])+"
_ITEM = r"\[(?:(-?[0-9]{1,9})|([^=\]]+)=((?:\\\]|[^\]])+))\]"
_STEP = re.compile(rf"(?:^|(?<=.)\.)({_KEY})|(?<=.){_ITEM}", re.S)


def parse_path(text: str) -> Path:
    steps: list[Step] = []
    at = 0
    while len(steps) < MAX_PATH_STEPS and (found := _STEP.match(text, at)):
        key, place, item_key, value = found.groups()
        if key:
            steps.append(re.sub(r"\\([.\[])", r"\1", key))
        elif place:
            steps.append(int(place))
        else:
            value = re.sub(r"""^(["'])(.+)\1$""", r"\2", value.strip()).replace("\\]", "]")
            steps.append(Match(item_key.strip(), value))
        at = found.end()
    if not steps or at < len(text):
        raise InputError(
            f'must be 1 to {MAX_PATH_STEPS} keys between dots, as in "properties.id"; a list is '
            'entered as in "items[0].id" or "params[key=variant].value"'
        )
    return tuple(steps)


def spell_path(path: Path) -> str:
    """As `parse_path` reads it."""
    return "".join(map(_spell_step, path)).removeprefix(".")


def spell_paths(paths: Iterable[Path]) -> str:
    return " + ".join(map(spell_path, paths))


def _spell_step(step: Step) -> str:
    if isinstance(step, Match):
        return f"[{step.key}=" + step.value.replace("]", "\\]") + "]"
    return f"[{step}]" if isinstance(step, int) else "." + re.sub(r"([.\[])", r"\\\1", step)
