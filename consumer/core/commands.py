"""What each command does to an experiment, and when it is refused.

`Admin` asks these rules before it records a command, so that it can tell the user. The shard asks
again when it reads the command, since another may have come between, and passes over a refusal.
"""

from msgspec import Struct, structs

from consumer.core.decision import Decision
from consumer.core.experiment import Declaration, Per
from consumer.core.hints import unknown
from consumer.core.records import Declare, End, Pause
from consumer.errors import InputError


class Standing(Struct, frozen=True):
    """All about an experiment that decides what a command does to it."""

    arms: frozenset[str] = frozenset()  # declared or not
    declaration: Declaration | None = None
    paused: frozenset[str] = frozenset()
    ended: bool = False
    kept: str | None = None  # the arm that it ended on, once that is known
    # What its counts are counts of, if it has any. The goal that it maximises comes first.
    per: Per | None = None
    goals: tuple[str, ...] = ()

    @property
    def listed(self) -> frozenset[str]:
        """The arms that may be served, unless they are paused."""
        return frozenset(self.declaration.arms) if self.declaration else self.arms


def standing_of(decision: Decision) -> Standing:
    watched = (arm.mean for arms in (decision.watched or {}).values() for arm in arms)
    has_counts = any(mean is not None for mean in (*(arm.mean for arm in decision.arms), *watched))
    return Standing(
        arms=frozenset(arm.arm for arm in decision.arms),
        declaration=declaration_of(decision),
        paused=frozenset(arm.arm for arm in decision.arms if arm.state == "paused"),
        ended=decision.ended,
        kept=decision.best_arm if decision.ended else None,
        per=decision.per if has_counts else None,
        goals=(decision.goal, *(decision.watched or ())) if has_counts else (),
    )


def declaration_of(decision: Decision) -> Declaration | None:
    """The control comes first, which is all that the order of the arms decides."""
    if not decision.declared:
        return None
    listed = [arm.arm for arm in decision.arms if arm.state != "removed"]
    listed.sort(key=lambda arm: arm != decision.control)
    return structs.replace(decision.settings or Declaration(), arms=tuple(listed))


def after(standing: Standing, command: Declare | End | Pause) -> Standing:
    """Raises `InputError` if the command is refused."""
    if isinstance(command, Declare):
        return _declared(standing, command.declaration)
    if command.arm is not None and command.arm not in standing.arms:
        raise unknown("arm", command.arm, standing.arms)
    if isinstance(command, End):
        return _ended(standing, command.arm)
    if command.paused:
        return _paused(standing, command.arm)
    return structs.replace(standing, paused=standing.paused - {command.arm})


def _declared(standing: Standing, declaration: Declaration) -> Standing:
    if standing.ended:
        raise InputError("it has ended; delete it to start it afresh")
    paused = standing.paused.intersection(declaration.arms)
    if len(paused) == len(declaration.arms):
        raise InputError("every arm that it lists is paused; resume one first")
    if standing.per is None:
        return Standing(standing.arms.union(declaration.arms), declaration, paused)
    if declaration.per not in (None, standing.per):  # impressions and units cannot be added up
        return Standing(frozenset(declaration.arms), declaration, paused)
    goals = dict.fromkeys([declaration.goal or standing.goals[0], *(declaration.watch or ())])
    arms = standing.arms.union(declaration.arms)
    return Standing(arms, declaration, paused, per=standing.per, goals=tuple(goals))


def _ended(standing: Standing, arm: str | None) -> Standing:
    """Ending again may name another arm, but never goes back to the leader."""
    if arm in standing.paused:
        raise InputError(f"{arm!r} is paused; resume it first, or end on another arm")
    return structs.replace(standing, ended=True, kept=arm or standing.kept)


def _paused(standing: Standing, arm: str) -> Standing:
    if standing.ended:
        raise InputError("it has ended; to serve another arm, end it again on that arm")
    if arm not in standing.listed:
        raise InputError(f"{arm!r} is no longer declared, so it is out of play already")
    if standing.listed - standing.paused == {arm}:
        raise InputError(f"{arm!r} is its last arm in play; resume or declare another first")
    return structs.replace(standing, paused=standing.paused | {arm})
