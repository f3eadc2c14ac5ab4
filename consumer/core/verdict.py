"""An experiment's result in words, for `ucb status` and the page alike.

It says which arm is ahead of the control, by how much and how surely, and then whether it is safe
to stop. A gain is never given without its interval, since an early estimate alone misleads.
"""

from consumer.core.decision import ArmDecision, Decision, Gain


def verdict(decision: Decision) -> str:
    """A few sentences on one line, with no control characters."""
    arms = {arm.arm: arm for arm in decision.arms}
    if decision.ended:
        return _ending(decision, arms[decision.best_arm])
    if decision.leader not in arms:
        return "Nothing has been counted yet."
    leader = arms[decision.leader]
    if not _rivals(decision, leader):
        return f"{_name(leader.arm)} is the only arm in play, so there is nothing to compare."
    return f"{_standing(decision, leader)} {_advice(decision)}"


def _ending(decision: Decision, kept: ArmDecision) -> str:
    proof = "known" if decision.winner == kept.arm else "not known"
    sentences = [f"It ended on {_name(kept.arm)}, which was {proof} to be the best arm."]
    if decision.winner not in (None, kept.arm):
        sentences.append(f"The winner was {_name(decision.winner)}.")
    if kept.arm != decision.control and (gap := _gap(kept.gain, decision)):
        sentences.append(f"{_name(kept.arm)} was {gap}.")
    return " ".join(sentences)


def _standing(decision: Decision, leader: ArmDecision) -> str:
    name = _name(leader.arm)
    if decision.control is None:
        return f"{name} leads. There is no control to measure it against."
    if leader.arm != decision.control:
        if gap := _gap(leader.gain, decision):
            return f"{name} is {gap}."
        return f"{name} leads, but its gain over {_control(decision)} is not known yet."
    measured = [
        (arm.gain.estimate, arm.arm, gap)
        for arm in _rivals(decision, leader)
        if arm.gain and arm.gain.estimate is not None and (gap := _gap(arm.gain, decision))
    ]
    if not measured:
        return f"The control {name} leads, but by how much is not known yet."
    _, closest, gap = max(measured)
    return f"The control leads. Its closest rival, {_name(closest)}, is {gap}."


def _gap(gain: Gain | None, decision: Decision) -> str | None:
    """What follows "the arm is". None while the interval says nothing."""
    if gain is None:
        return None
    control = _control(decision)
    if decision.goal != "clicks":
        control += f" in {_name(decision.goal)}"
    estimate, lower, upper = gain.estimate, gain.lower, gain.upper
    if estimate is None or lower is None or upper is None:
        if lower is not None and lower > 0:
            return f"at least {lower:,.1%} ahead of {control}, with 95% confidence"
        if upper is not None and upper < 0:
            return f"at least {-upper:,.1%} behind {control}, with 95% confidence"
        return None
    side = "ahead of" if estimate >= 0 else "behind"
    gap = f"{abs(estimate):,.1%} {side} {control} (95% interval: {lower:+,.1%} to {upper:+,.1%})"
    return gap if lower > 0 or upper < 0 else f"{gap}, which could be chance"


def _advice(decision: Decision) -> str:
    if decision.winner is None:
        if evicted := (decision.dropped or {}).get("evicted"):
            ids = "1 id was" if evicted == 1 else f"{evicted:,} ids were"
            return (
                f"No winner can be named: {ids} evicted at max_pending while rewards could still "
                "come, which is unfair to arms whose rewards are slow."
            )
        return "It is not safe to stop yet: no arm is known to beat all the others."
    winner = _name(decision.winner)
    # A segment's `best_arm` may only be on trial, so its weights say what it favours.
    place = [arm.arm for arm in decision.arms].index(decision.winner)
    if any(segment.weights[place] < max(segment.weights) for segment in decision.segments or ()):
        return (
            f"{winner} is the best single arm, but some segments favour another, "
            "and stopping would serve it to them too."
        )
    return f"It is safe to stop: {winner} is the best arm, with 95% confidence."


def _rivals(decision: Decision, leader: ArmDecision) -> list[ArmDecision]:
    return [arm for arm in decision.arms if arm is not leader and arm.state is None]


def _control(decision: Decision) -> str:
    return (
        "the control" if decision.control == "control" else f"the control {_name(decision.control)}"
    )


def _name(name: str | None) -> str:
    """Control codes are spelt out, so that a name cannot reorder or forge the words around it."""
    return f'"{name}"' if name and name.isprintable() else repr(name)
