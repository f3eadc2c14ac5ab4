"""Whether one arm is known to be better than each of the others.

Take the clicks that two arms got in one period. If the arms are equal, each is the first arm's
with a chance equal to its share of their impressions, whatever the season or the delay. Betting
that it gets more builds evidence that may be looked at as often as one likes.
"""

import math

import numpy as np

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats.records import ADVANTAGES, NOBODY, SEATS, Floats, Record, Slots

RISK = 0.05
LOG_ADVANTAGES = np.log(ADVANTAGES)


@kernel
def is_winner(arms: Table, experiment: Record, rivals: Slots, leader: int, until_ms: int) -> bool:
    """Whether `leader`, one of `rivals`, beats the rest on the periods that end by `until_ms`."""
    if len(rivals) < 2 or experiment["graded"] or experiment["half_life_ms"] < math.inf:
        return False
    last = experiment["newest"]
    while last and experiment["end_ms"][last] > until_ms:
        last -= 1
    needed = len(rivals) / RISK
    champion, logs = arms[leader], np.zeros(len(ADVANTAGES))
    for slot in rivals:
        if slot == leader:
            continue
        rival = arms[slot]
        if experiment["unjoined"]:
            # A slow click without an id is booked to the wrong period, so totals must agree too.
            logs.fill(0.0)
            shown, rival_shown = float(champion["impressions"]), float(rival["impressions"])
            _bet(shown, champion["reward"], rival_shown, rival["reward"], logs)
            if _average(logs) < needed:
                return False
        logs.fill(0.0)
        for seat in range(SEATS):
            if experiment["seats"][seat] == leader:
                for j in range(len(logs)):
                    logs[j] = rival["beaten"][seat, j]
        _compare(champion, rival, last, logs)
        if _average(logs) < needed:
            return False
    return True


@kernel
def settle_evidence(arms: Table, experiment: Record, slots: Slots, last: int) -> None:
    """Keep what periods 1 to `last` say. Every pair would be too much, so only seats' is kept."""
    _seat_favourites(arms, experiment, slots)
    for seat in range(SEATS):
        holder = experiment["seats"][seat]
        for slot in slots:
            if holder != NOBODY and holder != slot:
                _compare(arms[holder], arms[slot], last, arms[slot]["beaten"][seat])


@kernel
def _seat_favourites(arms: Table, experiment: Record, slots: Slots) -> None:
    """Give the seats to the arms that have earned most of late. A new holder starts afresh."""
    seats, seated = experiment["seats"], np.full(SEATS, -1.0)
    recent = np.zeros(len(slots))
    for a, slot in enumerate(slots):
        for period in range(1, experiment["newest"] + 1):
            recent[a] += arms[slot]["earned"][period]
        for seat in range(SEATS):
            if seats[seat] == slot:
                seated[seat], recent[a] = recent[a], -1.0
    for a, slot in enumerate(slots):
        weakest = 0
        for seat in range(SEATS):
            weakest = seat if seated[seat] < seated[weakest] else weakest
        if recent[a] > seated[weakest]:
            seats[weakest], seated[weakest] = slot, recent[a]
            for rival in slots:
                for j in range(len(ADVANTAGES)):
                    arms[rival]["beaten"][weakest, j] = 0.0


@kernel
def _compare(arm: Record, rival: Record, last: int, logs: Floats) -> None:
    for p in range(1, last + 1):
        _bet(arm["shown"][p], arm["earned"][p], rival["shown"][p], rival["earned"][p], logs)


@kernel
def _bet(
    shown: float, clicks: float, rival_shown: float, rival_clicks: float, logs: Floats
) -> None:
    if shown and rival_shown and clicks + rival_clicks:
        share = shown / (shown + rival_shown)
        for j, advantage in enumerate(ADVANTAGES):
            stake = math.log(1 + share * (advantage - 1))
            logs[j] += clicks * LOG_ADVANTAGES[j] - (clicks + rival_clicks) * stake


@kernel
def _average(logs: Floats) -> float:
    total = 0.0
    for log in logs:
        total += math.exp(log)
    return total / len(logs)
