"""Which of a topic's events are impressions, and which are the rewards of a goal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from consumer.cli.check import vocabulary
from consumer.cli.check.findings import FEW
from consumer.cli.check.survey import Columns, Survey
from consumer.cli.check.vocabulary import (
    CLICK,
    CONVERSION,
    IMPRESSION,
    ORDER,
    OTHER,
    REFUND,
    kind_of,
)
from consumer.core.ids import hash_ids
from consumer.input.events import Mask
from consumer.settings.paths import Path, Paths, Side

_CANDIDATES = 4  # of lists, of arms and of experiments
_REWARDS = CLICK, ORDER, CONVERSION, REFUND


@dataclass
class Draft:
    """One side's settings as they are being worked out, and the events that they take."""

    topics: tuple[str, ...]
    side: Side
    types: frozenset[str]  # with none, it takes every event
    events: Columns
    is_mixed: bool  # other sides share its topics
    refund_types: frozenset[str] = frozenset()  # among `types`, if there are any

    def set(self, **paths: Paths | str) -> None:
        self.side = replace(self.side, **paths)  # type: ignore[arg-type]

    @property
    def everything(self) -> Columns:
        """The events of every type."""
        return self.events.survey.columns(self.side.each)

    def take(self, path: Path, types: frozenset[str]) -> None:
        self.set(type=(path,))
        self.types, everything = types, self.everything
        keys = everything.keys(path)
        taken = np.isin(keys, hash_ids(list(types))) | (not types)
        if not self.is_mixed:
            taken |= keys == 0
        self.events = everything.pick(taken)


def as_given(
    topics: tuple[str, ...], side: Side, types: frozenset[str], survey: Survey, is_mixed: bool
) -> Draft:
    draft = Draft(topics, side, types, survey.columns(side.each), is_mixed)
    draft.take(side.type[0], types)
    return draft


def impressions(given: Draft, needs_experiment: bool) -> Draft:
    """The events that have an arm, which is found with its experiment, list and type."""
    side, survey = given.side, given.events.survey
    names = side.arm + side.experiment * needs_experiment
    if given.events.share(names) > 0.5 and not _is_first_of_several(given):
        return _typed_impressions(given, given.everything.have(side.arm)) or given
    options = []
    for each in dict.fromkeys([side.each, *survey.lists("arm")[:_CANDIDATES]]):
        columns = survey.columns(each)
        arms, experiments = _options(columns, "arm", given), _options(columns, "experiment", given)
        if not needs_experiment:
            experiments = []
        nameless = (vocabulary.UNSUITED, side.experiment)
        for (arm_rank, arm), (rank, experiment) in product(arms, [*experiments, nameless]):
            mapped = replace(side, each=each, arm=arm, experiment=experiment)
            needed = arm + experiment * (rank < vocabulary.UNSUITED)
            having = columns.have(needed)
            if having.any() and arm != experiment:
                options.append((arm_rank + rank, -int(having.sum()), -len(each), mapped, needed))
    for *_, mapped, needed in sorted(options, key=lambda option: option[:3]):
        draft = as_given(given.topics, mapped, given.types, survey, given.is_mixed)
        draft = _typed_impressions(draft, draft.everything.have(needed)) or draft
        if draft.events.share(needed) > 0.5:
            return draft
    return given


def rewards(given: Draft, kinds: Sequence[str], name: str) -> Draft:
    """`kinds` are those of the types to take, of which the first that is there is taken."""
    survey, draft = given.events.survey, replace(given)
    batches = [each for each in survey.lists() if each and all(map(vocabulary.is_batch, each))]
    if batches and not given.side.each:
        side = replace(given.side, each=batches[0])
        draft = as_given(given.topics, side, given.types, survey, given.is_mixed)
    if draft.types and len(draft.events):
        return draft
    has_own_words = kind_of(name) in (None, OTHER)  # "order" is also in "Order Cancelled"
    tests: list[Callable[[str], bool]] = [
        lambda type_: type_ == name or (has_own_words and vocabulary.mentions(type_, name)),
        *(partial(_is_of_kind, kind) for kind in kinds),
    ]
    for is_wanted in tests:
        for path, groups in _typings(draft):
            types = frozenset(filter(is_wanted, groups))
            if types and (draft.is_mixed or any(map(kind_of, groups.keys() - types))):
                draft.take(path, types)
                return draft
    if not draft.is_mixed:
        draft.take(draft.side.type[0], frozenset())
    return draft


def _is_of_kind(kind: str, type_: str) -> bool:
    return kind_of(type_) == kind


def _options(columns: Columns, field: str, given: Draft) -> list[tuple[int, Paths]]:
    paths = columns.named(field)[:_CANDIDATES]
    named: list[tuple[int, Paths]] = [(columns.rank(field, path), (path,)) for path in paths]
    return named if _is_first_of_several(given) else [(-1, getattr(given.side, field)), *named]


def _is_first_of_several(draft: Draft) -> bool:
    """Whether the paths pick one item of a list in which each has an experiment and an arm."""
    arm, experiment = draft.side.arm[0], draft.side.experiment[0]
    lists = [arm[:i] for i, step in enumerate(arm) if isinstance(step, int)]
    long_lists = draft.events.survey.long_lists
    return any(path in long_lists and experiment[: len(path)] == path for path in lists)


def _typings(draft: Draft) -> Iterator[tuple[Path, dict[str, Mask]]]:
    columns = draft.everything
    for path in dict.fromkeys([*draft.side.type, *columns.named("type")]):
        if path not in draft.side.arm + draft.side.experiment:
            yield path, columns.groups(path)


def _typed_impressions(given: Draft, having: Mask) -> Draft | None:
    """A page view is a view too, but has no arm. A click may have one."""
    if given.types and given.events.share(given.side.arm) > 0.5:
        return None
    options = []
    for place, (path, groups) in enumerate(_typings(given)):
        with_arm = [type_ for type_, mask in groups.items() if having[mask].mean() > 0.5]
        types = [type_ for type_ in with_arm if kind_of(type_) not in _REWARDS]
        views = [type_ for type_ in types if kind_of(type_) == IMPRESSION]
        if types and len(types) < len(groups):
            types = views or types
            taken = np.any([groups[type_] for type_ in types], axis=0)
            options.append((not views, having[taken].mean() < 1 - FEW, place, path, types))
    draft = replace(given)
    if options:
        *_, path, types = min(options)
        draft.take(path, frozenset(types))
    elif not given.is_mixed:
        draft.take(given.side.type[0], frozenset())
    return draft
