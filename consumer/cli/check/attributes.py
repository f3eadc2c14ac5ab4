"""Where the attributes of `segment_by` are, and whether they can make segments."""

from collections.abc import Iterator

from consumer.cli.check import vocabulary
from consumer.cli.check.findings import Finding, Problem, distinct
from consumer.cli.check.kinds import Draft
from consumer.cli.check.links import is_user
from consumer.cli.check.survey import Columns
from consumer.settings.paths import Path, spell_path

_FEW_VALUES = 32  # `device` may be a kind of device, or one device's id


def judge_attribute(attribute: str, path: Path, shown: Draft) -> Iterator[Finding]:
    subject = f"`{spell_path(path)}`, for {attribute} in segment_by"
    if not shown.events.share((path,)):
        yield Problem(f"no impression has {subject}.")
    elif _is_an_id(shown, path):
        yield Problem(
            f"{subject}, is an id, so nothing can be learnt of any one value. Segment by what many "
            "users share, such as a kind of device."
        )


def find_attribute(attribute: str, given: Path, shown: Draft) -> Path | None:
    events, name = shown.events, vocabulary.last_name((attribute,))
    inner = [p for p in events.paths if vocabulary.last_name(p) in ("type", "category", "code")]
    paths = [given, *(p for p in events.paths if vocabulary.last_name(p) == name)]
    paths += [p for p in inner if vocabulary.last_name(p[:-1]) == name]
    return next((p for p in paths if events.share((p,)) and not _is_an_id(shown, p)), None)


def _is_an_id(shown: Draft, path: Path) -> bool:
    """By its name, or since it has a value for every second user or impression."""
    events = shown.events
    values = _variety(events, path)
    units = _variety(events, shown.side.unit[0]) or int(events.have((path,)).sum())
    is_named_so = is_user(events, (path,)) and vocabulary.is_id(path)
    return values > _FEW_VALUES and (is_named_so or 2 * values > units)


def _variety(events: Columns, path: Path) -> int:
    return distinct(events.keys(path)[events.have((path,))])
