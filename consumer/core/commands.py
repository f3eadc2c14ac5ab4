"""What each command does to an experiment, and when it is refused.

`Admin` asks these rules before it records a command, so that it can tell the user. The shard asks
again when it reads the command, since another may have come between, and passes over a refusal.
"""

from msgspec import Struct, structs

from consumer.core.decision import Decision
from consumer.core.experiment import CLICKS, Declaration, Per
from consumer.core.hints import unknown
from consumer.core.limits import MAX_ARMS
from consumer.core.portable import Portable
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


def after(standing: Standing, command: Declare | End | Pause | Portable) -> Standing:
    """Raises `InputError` if the command, or the import of the experiment, is refused."""
    if isinstance(command, Portable):
        return _imported(standing, command)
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


def _imported(standing: Standing, portable: Portable) -> Standing:
    """An import only adds. It discards no counts, and replaces no declaration and no ending."""
    if standing.ended or not portable.arms:
        return standing
    ending = End(portable.experiment, portable.ended)
    if portable.is_final:
        if standing.per:
            raise InputError("it has ended in the file, but is counting here; end or delete it")
        arms, paused = frozenset(portable.arms), frozenset(portable.paused)
        return after(Standing(arms, portable.declaration, paused), ending)
    if portable.declaration and not standing.declaration:
        before, standing = standing, _declared(standing, portable.declaration)
        if not set(standing.goals).issuperset(before.goals):
            raise InputError("its declaration would discard the counts that it has here")
    if portable.totals:
        standing = _counted(standing, portable)
    arms = standing.arms.union(portable.arms)
    if len(arms) > max(MAX_ARMS, len(standing.arms), len(portable.arms)):
        raise InputError(f"with those that it has here, it would have over {MAX_ARMS:,} arms")
    standing = structs.replace(standing, arms=arms)
    for arm in standing.listed.intersection(portable.paused):
        standing = _paused(standing, arm)
    return after(standing, ending) if portable.ended else standing


def _counted(standing: Standing, portable: Portable) -> Standing:
    declared = standing.declaration or Declaration()
    per = standing.per or declared.per or portable.per or "impression"
    if portable.per not in (None, per):
        raise InputError(f"its counts are per {portable.per}, but here it counts per {per}")
    goals = standing.goals or (declared.goal or portable.goal or CLICKS, *(declared.watch or ()))
    for goal in filter(None, [portable.goal, *portable.watched]):
        if goal not in goals:
            raise InputError(f"it has counts in {goal!r}; declare that as its goal, or watch it")
    return structs.replace(standing, per=per, goals=tuple(dict.fromkeys(goals)))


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
