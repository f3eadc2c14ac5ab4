"""The settings that the events seem to call for. Those of the user that work are left alone.

Names say which paths to look at, and values whether they will do. Where the events contradict
settings that would run without an error, that is a finding.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from consumer.cli.check import kinds
from consumer.cli.check.amounts import find_amounts
from consumer.cli.check.attributes import find_attribute, judge_attribute
from consumer.cli.check.clocks import Clocks
from consumer.cli.check.findings import FEW, Finding, Note, Problem, distinct
from consumer.cli.check.kinds import Draft
from consumer.cli.check.links import Link, Links, is_user
from consumer.cli.check.refunds import judge_refunds, set_refunds_apart
from consumer.cli.check.survey import Surveys
from consumer.cli.check.vocabulary import CLICK, CONVERSION, ORDER, OTHER, REFUND, kind_of
from consumer.core.experiment import CLICKS, IMPRESSIONS
from consumer.input.decoder import types_by_side
from consumer.settings import Settings
from consumer.settings.paths import Paths, Side, spell_path, spell_paths

REVENUE = "revenue"  # the goal that is proposed for orders among clicks
_DEFAULT = Side()
_ENOUGH = 20  # users, to rule out chance
_PATHS_LISTED = 30


class Guess:
    def __init__(self, settings: Settings, surveys: Surveys) -> None:
        self.settings, self.surveys = settings, surveys
        self.findings: list[Finding] = []
        self.has_advice = False  # worth a proposal even if nothing is wrong
        self.is_backfilled = False
        self.default_experiment = settings.default_experiment
        self.per, self.goal = settings.rules.defaults.per, settings.rules.defaults.goal
        self.attributes = {name: settings.fields.path_of(name) for name in settings.segment_by}

        self._given = {s: self._as_given(s) for s in settings.sides if settings.topics_of(s)}
        shown = kinds.impressions(self._given[IMPRESSIONS], not self.default_experiment)
        self._shown, self._rewards = replace(shown), self._sort_rewards()
        if self.goal not in self._rewards:
            self.goal = next(iter(self._rewards))
        if shown.events.share(shown.side.arm):
            self.findings += self._foreign_types()
            self.findings += self._find_merged_experiments()
            self.findings += self._find_names()
            self.findings += self._find_links()
            self.findings += self._find_returning_users()
            self.findings += self._find_amounts()
            self.findings += self._find_times()
            self.findings += self._find_attributes()

    @property
    def hints(self) -> list[Finding]:
        """For when it cannot even find the arm."""
        events = self._shown.everything
        if not events.paths or self._shown.events.share(self._shown.side.arm):
            return []
        paths = ", ".join(f"`{spell_path(path)[:80]}`" for path in [*events.paths][:_PATHS_LISTED])
        return [Note(f"no field has a name that is usual for an arm. Events have {paths}.")]

    @property
    def drafts(self) -> dict[str, Draft]:
        return {IMPRESSIONS: self._shown, **self._rewards}

    def _as_given(self, name: str) -> Draft:
        settings, topics = self.settings, self.settings.topics_of(name)
        types = types_by_side(settings, settings.sides_of(topics[0]))[settings.sides.index(name)]
        # Goals that share a topic with no types may well be meant to take the same events.
        is_mixed = bool(types) and any(len(settings.sides_of(topic)) > 1 for topic in topics)
        survey = self.surveys.of(topics)
        draft = kinds.as_given(topics, settings.fields_of(name), types, survey, is_mixed)
        if name in settings.goals:
            draft.refund_types = settings.goals[name].refund_types
        return draft

    def _sort_rewards(self) -> dict[str, Draft]:
        drafts = {}
        for name in sorted(self.settings.goals):
            kind = kind_of(name)
            wanted = [ORDER, CONVERSION] if kind is None or kind == OTHER else [kind]
            drafts[name] = kinds.rewards(self._given[name], wanted, name)
        if not (given := self._given.get(CLICKS)):
            return drafts
        has_goal = any(draft.topics == given.topics for draft in drafts.values())
        clicks = kinds.rewards(given, [CLICK] if has_goal else [CLICK, ORDER, CONVERSION], CLICKS)
        if has_goal and not len(clicks.events):
            return drafts
        if clicks.types != given.types and not has_goal and REVENUE not in drafts:
            orders = kinds.rewards(replace(given, is_mixed=True), [ORDER], REVENUE)
            if orders.types and orders.types != clicks.types and len(orders.events):
                drafts[REVENUE] = orders
        return {CLICKS: clicks, **drafts}

    def _foreign_types(self) -> Iterator[Finding]:
        """A side that has no types takes every event of its topics."""
        for name, given in self._given.items():
            draft = self.drafts.get(name)
            if draft and draft.types and not given.types:
                # `click_topics` may well be meant for every kind of reward.
                rewards = (CLICK, ORDER, CONVERSION) if name == CLICKS else ()
                fitting = (None,) if name == IMPRESSIONS else (None, REFUND, *rewards)
                others = draft.everything.groups(draft.side.type[0]).keys() - draft.types
                if foreign := sorted(type_ for type_ in others if kind_of(type_) not in fitting):
                    yield Problem(
                        f"events whose `{spell_paths(draft.side.type)}` is {foreign[0][:60]!r} are "
                        f"taken for {name}. List the types that should be."
                    )
        if len(self._shown.side.each) > len(self._given[IMPRESSIONS].side.each):
            yield Problem("a record may hold several impressions. Set `each` to their list.")

    def _find_merged_experiments(self) -> Iterator[Finding]:
        """Users who keep their arm in each experiment seem not to, if several go by one name."""
        events, side = self._shown.events, self._shown.side
        if not (user := _user_of(self._shown)):
            return
        having = events.have(user)

        def returns_and_switches(experiment: Paths) -> tuple[int, int]:
            keys = [events.keys(path)[having] for path in user + experiment + side.arm]
            units = distinct(*keys[: -len(side.arm)])
            return int(having.sum()) - units, distinct(*keys) - units

        _, switches = returns_and_switches(side.experiment)
        for path in events.named("experiment") if switches >= _ENOUGH else ():
            returns, others = returns_and_switches((path,))
            if path not in side.arm and min(returns, switches) > max(_ENOUGH, 10 * others):
                self._shown.set(experiment=(path,))
                yield Problem(
                    f"users keep one arm for each `{spell_path(path)}`, so those seem to be the "
                    "experiments, but they are counted as one. Map it as `experiment`."
                )
                return

    def _find_names(self) -> Iterator[Finding]:
        shown = self._shown
        experiments = shown.events.share(shown.side.experiment)
        if not experiments and not self.default_experiment:
            self.default_experiment = "default"
        for name, draft in self._rewards.items():
            for field in "experiment", "arm":
                if draft.events.share(getattr(draft.side, field)) < 0.5:
                    draft.set(**{field: self._echo(draft, field)})
            are_nameless = len(draft.events) and draft.events.share(draft.side.experiment) < 0.5
            if are_nameless and self.default_experiment and experiments > 1 - FEW:
                names = set(shown.events.texts(shown.side.experiment[0], 1_000))
                if names != {self.default_experiment}:
                    self.default_experiment = None
                    yield Problem(
                        f"rewards of `{name}` name no experiment, so default_experiment takes them "
                        "all. Remove it, and each is credited where its impression is."
                    )
        for draft in self.drafts.values():
            unread = not draft.events.share(draft.side.holdout)
            if unread and (paths := draft.events.named("holdout")):
                draft.set(holdout=(paths[0],))

    def _echo(self, rewards: Draft, field: str) -> Paths:
        """Where rewards repeat their impressions' experiment or arm, or else a path to nothing."""
        ours: Paths = getattr(self._shown.side, field)
        events, known = rewards.events, self._shown.events.keys(ours[0])
        for paths in [ours, *((path,) for path in events.named(field) if len(ours) == 1)]:
            keys = events.keys(paths[0])[events.have(paths)]
            if 2 * len(keys) > len(events) and np.isin(keys, known).mean() > 0.5:
                return paths
        own: Paths = getattr(rewards.side, field)
        return own if events.anything_at(ours[0]).any() or events.share(own) else ours

    def _find_links(self) -> Iterator[Finding]:
        shown = self._shown
        # The goal that is maximised comes last, and so has the last word on the impressions.
        for name in sorted(self._rewards, key=lambda name: name == self.goal):
            draft = self._rewards[name]
            links = Links(shown, draft)
            by_id, by_unit = links.by_id(), links.by_unit()
            as_given, units_as_given = links.as_given("impression_id"), links.as_given("unit")
            for field, link in ("impression_id", by_id), ("unit", by_unit):
                if link:
                    shown.set(**{field: link.ours})
                    draft.set(**{field: link.theirs})
            if name == self.goal and self.per == "impression":
                yield from self._choose_per(draft, by_id, by_unit, as_given)
            elif name == self.goal and by_id and not by_unit:
                self.per = "impression"
            elif name == self.goal and by_unit and by_unit != units_as_given:
                yield Problem(
                    f"rewards find their users by `{spell_paths(by_unit.theirs)}`, which is not "
                    "what `unit` maps."
                )

    def _find_returning_users(self) -> Iterator[Finding]:
        shown, given = self._shown, self._given[IMPRESSIONS].side
        shown.set(unit=_user_of(shown) or shown.side.unit)
        having = shown.events.have(shown.side.unit)
        visits = [
            shown.events.keys(path)[having] for path in shown.side.unit + shown.side.experiment
        ]
        returns = int(having.sum()) - distinct(*visits)
        if returns > 5 * FEW * having.sum() and not shown.events.share(given.unit):
            self.has_advice = True
            yield Note(
                f"users return, by `{spell_paths(shown.side.unit)}`, but it is not mapped as "
                "`unit`. Without it, bounds are too narrow and a winner may be named by chance."
            )

    def _choose_per(
        self, draft: Draft, by_id: Link | None, by_unit: Link | None, as_given: Link
    ) -> Iterator[Finding]:
        shown = self._shown
        is_users = as_given.matches and is_user(shown.events, as_given.ours)
        if is_users:
            yield Problem(
                f"impression_id is `{spell_paths(as_given.ours)}`, a user's id, so a user's later "
                'impressions and rewards are dropped. Map it as `unit`, and set per = "unit".'
            )
        elif by_id and by_id != as_given:
            yield Problem(
                f"rewards find their impressions by `{spell_paths(by_id.theirs)}`, which is not "
                "what impression_id maps."
            )
        # Rewards that name their arm count without a join, which the user may have chosen.
        count_by_arm = draft.events.share(draft.side.arm) > 0.5 and not as_given.matches
        is_chosen = count_by_arm and shown.side.arm == self._given[IMPRESSIONS].side.arm
        if by_unit and not by_id and not is_chosen:
            self.per = "unit"
        if is_users and not by_id:
            for each in self.drafts.values():
                each.set(impression_id=_DEFAULT.impression_id)

    def _find_amounts(self) -> Iterator[Finding]:
        for name, draft in self._rewards.items():
            if not len(draft.events):
                continue
            given = self._given.get(name) or replace(draft, types=frozenset())
            others = [d for n, d in self._given.items() if n not in (name, IMPRESSIONS)]
            yield from find_amounts(name, given, draft, others)
            yield from judge_refunds(name, given)
            set_refunds_apart(given, draft)
        clicks = self._rewards.get(CLICKS)
        if clicks and clicks.refund_types and REVENUE not in self._rewards:
            self._rewards[REVENUE] = self._rewards.pop(CLICKS)  # only a goal's table takes them
            self.goal = REVENUE if self.goal == CLICKS else self.goal

    def _find_times(self) -> list[Finding]:
        clocks = Clocks(self.drafts, self.settings.rules.grace_ms)
        findings, self.is_backfilled = list(clocks.findings()), clocks.is_backfilled
        clocks.set_times()
        return findings

    def _find_attributes(self) -> Iterator[Finding]:
        for name, path in list(self.attributes.items()):
            yield from judge_attribute(name, path, self._shown)
            if found := find_attribute(name, path, self._shown):
                self.attributes[name] = found
            else:
                del self.attributes[name]


def _user_of(shown: Draft) -> Paths:
    """By its values too, since `device` may be a kind of device, and `user` a kind of user."""
    events = shown.events
    if events.share(shown.side.unit):
        return shown.side.unit
    users = [(path,) for path in events.named("unit") if distinct(events.keys(path)) >= 8]
    common = [user for user in users if events.share(user) > 0.5]
    return max(common, key=lambda user: round(events.share(user), 1), default=())
