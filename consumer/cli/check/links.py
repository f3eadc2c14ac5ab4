"""How rewards find their impressions: by the paths whose values come back on the other side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from consumer.cli.check import vocabulary
from consumer.cli.check.findings import FEW, MANY, combined, distinct
from consumer.cli.check.kinds import Draft
from consumer.cli.check.survey import Columns, Keys
from consumer.settings.paths import Path, Paths

_CANDIDATES = 24  # on each side
_LEAST_VARIETY = 0.1  # of an id's values, as a share of the impressions


class Link(NamedTuple):
    ours: Paths  # in impressions
    theirs: Paths
    matches: int  # rewards


class Links:
    def __init__(self, shown: Draft, rewards: Draft) -> None:
        self._shown, self._rewards = shown, rewards
        self._ours, self._theirs = shown.events, rewards.events
        self._experiments = _keys(self._ours, shown.side.experiment)
        self._values: dict[Paths, Keys] = {}
        ours, theirs = _candidates(shown), _candidates(rewards)
        pairs = [
            ((our,), (their,)) for our in ours for their in theirs if self._may_pair(our, their)
        ]
        self._singles = [link for pair in pairs if (link := self.link(*pair)).matches]

    def link(self, ours: Paths, theirs: Paths) -> Link:
        values, keys = self._values_at(ours), _keys(self._theirs, theirs)
        places = np.searchsorted(values, keys).clip(0, max(len(values) - 1, 0))
        return Link(ours, theirs, int((values[places] == keys).sum()) if len(values) else 0)

    def as_given(self, field: str) -> Link:
        return self.link(getattr(self._shown.side, field), getattr(self._rewards.side, field))

    def by_id(self) -> Link | None:
        """By what tells impressions apart. That may take two paths, as in OpenRTB."""
        parts = [link for link in self._singles if not self._is_of_users(link)]
        if len(parts) < len(self._singles):  # a session is short, but may hold several impressions
            parts = [link for link in parts if "session" not in vocabulary.last_name(link.ours[0])]
        least = _LEAST_VARIETY * len(self._ours)
        varied = [link for link in parts if len(self._values_at(link.ours)) >= least]
        given = self.as_given("impression_id")
        if self._is_of_users(given):
            given = given._replace(matches=0)
        if not (first := self._choose("impression_id", given, varied)):
            return None
        # A reward that names no experiment is credited in all that hold its id, so a part that
        # tells experiments apart is needed too.
        are_named = self._theirs.share(self._rewards.side.experiment) > 0.5
        best, variety = first, self._variety(first.ours, are_named)
        for part in parts:
            if part.ours[0] in first.ours or part.theirs[0] in first.theirs:
                continue
            both = self.link(first.ours + part.ours, first.theirs + part.theirs)
            joined = self._variety(both.ours, are_named)
            if both.matches >= 0.9 * first.matches and joined > variety + FEW:
                best, variety = both, joined
        return None if self._comes_again(best.ours) else best

    def by_unit(self) -> Link | None:
        """By a path with a user's name, or else by an id that is mapped and comes again."""
        links = [link for link in self._singles if self._is_of_users(link)]
        found = self._choose("unit", self.as_given("unit"), links)
        as_id = self.as_given("impression_id")
        is_unit = as_id.matches and self._comes_again(as_id.ours) and self._keeps_arm(as_id.ours)
        return found or (as_id if is_unit else None)

    def _choose(self, field: str, given: Link, links: Sequence[Link]) -> Link | None:
        """Numbers that count up match by chance, so a name may outweigh some matches."""
        most = max((link.matches for link in links), default=0)
        if given.matches and given.matches >= most / 4:
            return given

        def order(link: Link) -> tuple[float, ...]:
            [our], [their] = link.ours, link.theirs
            ranks = self._ours.rank(field, our) + self._theirs.rank(field, their)
            return -round(self._ours.share(link.ours), 1), ranks, -link.matches, len(our + their)

        return min((link for link in links if link.matches >= most / 2), key=order, default=None)

    def _may_pair(self, our: Path, their: Path) -> bool:
        """An order's id and an event's own are in no impression, unless under the same name."""
        if self._theirs.rank("own_id", their) < 1000:
            return False
        is_order = self._theirs.rank("reward_id", their) < vocabulary.UNSUITED
        return not is_order or vocabulary.last_name(our) == vocabulary.last_name(their)

    def _is_of_users(self, link: Link) -> bool:
        return is_user(self._ours, link.ours) or is_user(self._theirs, link.theirs)

    def _values_at(self, paths: Paths) -> Keys:
        if paths not in self._values:
            keys = _keys(self._ours, paths)
            self._values[paths] = np.unique(keys[keys != 0])
        return self._values[paths]

    def _variety(self, paths: Paths, by_experiment: bool) -> float:
        """The share of impressions whose id is new."""
        having = self._ours.have(paths)
        keys = _keys(self._ours, paths)[having]
        return distinct(self._experiments[having] * by_experiment, keys) / max(len(keys), 1)

    def _comes_again(self, paths: Paths) -> bool:
        return self._variety(paths, by_experiment=True) < 1 - MANY

    def _keeps_arm(self, paths: Paths) -> bool:
        ids = self._experiments, _keys(self._ours, paths)
        arms = _keys(self._ours, self._shown.side.arm)
        return distinct(*ids, arms) <= (1 + MANY) * distinct(*ids)


def is_user(events: Columns, paths: Paths) -> bool:
    return len(paths) == 1 and events.rank("unit", paths[0]) < vocabulary.UNSUITED


def _keys(events: Columns, paths: Paths) -> Keys:
    return combined(*map(events.keys, paths)) * events.have(paths)


def _candidates(draft: Draft) -> list[Path]:
    events, side = draft.events, draft.side
    ids = [path for path, whole in events.paths.items() if vocabulary.is_id(whole)]
    paths = dict.fromkeys([*events.named("impression_id"), *events.named("unit"), *ids])
    others = [path for path in paths if path not in side.experiment + side.arm]
    return [path for path in others if events.share((path,)) > MANY][:_CANDIDATES]
