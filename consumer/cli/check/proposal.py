"""A guess as TOML. The text itself is read back and tried, so nothing untried can be shown."""

import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from consumer.cli.check.fates import fates_of
from consumer.cli.check.guess import Guess
from consumer.cli.check.kinds import Draft
from consumer.cli.check.review import Review
from consumer.cli.check.trial import Trial
from consumer.core.experiment import CLICKS, IMPRESSIONS, Config, Declaration
from consumer.errors import InputError
from consumer.settings import Settings, duration_ms
from consumer.settings.paths import Fields, Paths, Side, spell_path
from consumer.settings.worker import read_settings

Tables = dict[str, dict[str, Any]]  # by heading; the keys above the first are under ""

_WINDOWS = "1h", "6h", "1d", "7d", "14d", "30d", "90d"
_UNITS_WINDOW = "7d"
_DEFAULT = Side()


class Proposal(NamedTuple):
    toml: str
    review: Review  # of the settings as they are once that is pasted


def propose(given: Review, declarations: Mapping[str, Declaration]) -> Proposal | None:
    """The guess, or a variant of it that leaves fewer problems. None unless it is a step ahead."""
    guess = given.guess

    def attempt(drafts: Mapping[str, Draft], window: str | None) -> list[Proposal]:
        toml = _toml(_tables(guess, drafts, window))
        try:
            settings = _after_pasting(guess, toml)
        except InputError:  # the events have a name that settings cannot hold
            return []
        if settings == guess.settings and declarations == given.trial.declarations:
            return []
        trial = Trial(settings, given.trial.sample, declarations)
        return [Proposal(toml, Review(trial, guess.surveys))] if trial.experiments else []

    defaults = guess.settings.rules.defaults
    is_new_to_units = guess.per == "unit" and defaults.window_ms == Config().window_ms
    window = _UNITS_WINDOW if is_new_to_units else None
    tried = attempt(guess.drafts, window)
    first = tried[0].review if tried else given
    if first.problems:
        if not guess.is_backfilled and any(draft.side.time for draft in guess.drafts.values()):
            untimed = {
                name: replace(draft, side=replace(draft.side, time=(), time_format=""))
                for name, draft in guess.drafts.items()
            }
            tried += attempt(untimed, window)
        if longer := _longer_window(first.trial):
            tried += attempt(guess.drafts, longer)
    better = [each for each in tried if each.review.flaws < given.flaws or not each.review.problems]
    return min(better, key=lambda proposal: proposal.review.flaws, default=None)


def _longer_window(trial: Trial) -> str | None:
    defaults = trial.settings.rules.defaults
    found = fates_of(trial, defaults.goal)
    # If even the quickest click is late, a clock is wrong.
    if not len(found.delays_ms) or (
        not found.by_unit and found.delays_ms.min() > defaults.window_ms
    ):
        return None
    needed_ms = np.quantile(found.delays_ms, 0.99)
    longer = (
        window for window in _WINDOWS if duration_ms(window) >= needed_ms > defaults.window_ms
    )
    return next(longer, None)


def _after_pasting(guess: Guess, toml: str) -> Settings:
    old, document = guess.settings, tomllib.loads(toml)
    kept = {"click_topics": old.click_topics, "segment_by": old.segment_by}
    new = read_settings(kept | document)
    keys = {"per": "per", "goal": "goal", "window": "window_ms", "segment_by": "segment_by"}
    changes = {key: getattr(new.rules.defaults, key) for k, key in keys.items() if k in document}
    return replace(
        old,
        click_topics=new.click_topics,
        fields=new.fields,
        goals=new.goals,
        default_experiment=new.default_experiment
        or (guess.default_experiment and old.default_experiment),
        rules=structs.replace(old.rules, defaults=structs.replace(old.rules.defaults, **changes)),
    )


def _tables(guess: Guess, drafts: Mapping[str, Draft], window: str | None) -> Tables:
    settings, defaults = guess.settings, guess.settings.rules.defaults
    changes = {
        "click_topics": (bool(settings.click_topics) != (CLICKS in drafts), []),
        "default_experiment": (not settings.default_experiment, guess.default_experiment),
        "segment_by": (tuple(guess.attributes) != settings.segment_by, list(guess.attributes)),
        "per": (guess.per != defaults.per, guess.per),
        "goal": (guess.goal != defaults.goal, guess.goal),
        "window": (True, window),
    }
    above = {key: value for key, (is_new, value) in changes.items() if is_new and value is not None}
    shared: dict[str, Any] = {}
    own: Tables = {name: {} for name in drafts}
    for name, draft in drafts.items():
        if name not in (IMPRESSIONS, CLICKS):
            own[name] = {
                "topics": list(draft.topics),
                "types": sorted(draft.types - draft.refund_types) or None,
                "refund_types": sorted(draft.refund_types) or None,
            }
    for key in (field.name for field in fields(Side)):
        default = getattr(_DEFAULT, key)
        values = {name: getattr(draft.side, key) for name, draft in drafts.items()}
        if len(set(values.values())) == 1 and values[IMPRESSIONS] != default:
            shared[key] = values[IMPRESSIONS]
        else:
            for name, value in values.items():
                own[name][key] = None if value == default else value

    # Once one side has a type, every side goes by types.
    sides = [name for name in (IMPRESSIONS, CLICKS) if name in drafts]
    has_path = "type" in shared or any(own[name].get("type") for name in sides)
    if has_path or any(drafts[name].types for name in sides):
        for name in sides:
            draft = drafts[name]
            types = draft.types or draft.events.groups(draft.side.type[0])
            shared[f"{name[:-1]}_types"] = sorted(types) or None
    context = {a: (path,) for a, path in guess.attributes.items() if path != Fields().path_of(a)}
    tables = {"": above, "fields": shared, "fields.context": context}
    return tables | {
        f"fields.{name}" if name in sides else f"goals.{_key(name)}": table
        for name, table in own.items()
    }


def _toml(tables: Tables) -> str:
    sections = []
    for heading, table in tables.items():
        lines = [
            f"{_key(key)} = {_value(value)}" for key, value in table.items() if value is not None
        ]
        if lines or heading == "fields":
            sections.append("\n".join([f"[{heading}]"] * bool(heading) + lines))
    return "\n\n".join(sections)


def _value(value: str | list[str] | Paths) -> str:
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_quoted, value))}]"
    spelt = list(map(spell_path, value))
    return _value(spelt[0] if len(spelt) == 1 and "," not in spelt[0] else spelt)


def _key(key: str) -> str:
    return key if key.isascii() and key.replace("-", "_").isidentifier() else _quoted(key)


def _quoted(text: str) -> str:
    """With TOML's own escapes for whatever a terminal would obey."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text) + '"'
