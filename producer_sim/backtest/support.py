"""Whether a log can support an answer. Each check raises `InputError` with its reason."""

from reprlib import repr as brief

import numpy as np

from consumer import InputError
from producer_sim.backtest.play import Play
from producer_sim.tables.log import Log
from producer_sim.world import Floats

MIN_EFFECTIVE_ROWS = 30
MAX_MISFIT = 0.02  # the share of a policy's traffic that the log may fail to stand for
SIGMAS = 4  # a sound log is this far off too seldom to matter
STRETCHES = (2, 5, 20)  # in which arms' shares are compared; few see a drift, many see a swing


def logged_probabilities(log: Log) -> Floats:
    """Those in the log, or else the arms' shares, provided that these never changed."""
    if log.rewards.min() == log.rewards.max():
        raise InputError(f"every reward is {log.rewards[0]:g}, so no arm can be told from another")
    if log.probabilities is None:
        _require_steady_shares(log)
        return np.bincount(log.shown)[log.shown] / len(log.shown)
    if log.probabilities.min() == 1:
        raise InputError(
            "every probability is 1: arms were not drawn at random, so the log cannot say what "
            "another arm would have earned"
        )
    return log.probabilities


def require_support(log: Log, played: Play) -> None:
    """An arm's importances should add up to the impressions that the policy gave it."""
    importances, wanted = played.importances, played.selections
    squares = np.bincount(log.shown, importances**2).astype(np.float64)
    effective = importances.sum() ** 2 / (squares.sum() or 1)
    if effective < MIN_EFFECTIVE_ROWS:
        raise InputError(
            f"the rows that match its choices are worth only {int(effective)} of equal weight, "
            f"and {MIN_EFFECTIVE_ROWS} are needed"
        )
    found = np.bincount(log.shown, importances)
    # A unit that keeps its arm adds all its rows to it at once.
    together = 1 if log.units is None else np.bincount(log.units)[log.units].mean()

    def unexplained(gaps: Floats | float, variances: Floats | float) -> float:
        chance = SIGMAS * np.sqrt(together * (variances + importances.max() ** 2))
        return float(np.maximum(np.abs(gaps) - chance, 0).sum() / wanted.sum())

    gaps = found - wanted
    if max(unexplained(gaps, squares), unexplained(gaps.sum(), squares.sum())) > MAX_MISFIT:
        arm = int(np.abs(gaps).argmax())
        raise InputError(
            f"it would show {brief(log.arms[arm])} {wanted[arm]:,.0f} times, but by their "
            f"probabilities the log's rows stand for {found[arm]:,.0f}. Some arms had no chance "
            "of being shown for part of the log, or rows are missing, or the probabilities are "
            "not those with which the arms were drawn"
        )


def _require_steady_shares(log: Log) -> None:
    """Pearson's test that each stretch of the log has the same shares, counting a unit once."""
    shown, arms = log.shown, len(log.arms)
    if log.units is not None:
        shown = shown[np.sort(np.unique(log.units, return_index=True)[1])]
    for stretches in STRETCHES:
        parts = np.array_split(shown, min(stretches, len(shown)))
        counts = np.array([np.bincount(part, minlength=arms) for part in parts])
        sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
        expected = sizes * totals / len(shown)
        misfits = (counts - expected) ** 2 / np.maximum(expected, 1)
        freedom = max(1, (len(parts) - 1) * (int(np.count_nonzero(totals)) - 1))
        spread = np.sqrt(2 / (9 * freedom))  # of the statistic's cube root: Wilson and Hilferty
        if np.cbrt(misfits.sum() / freedom) > 1 - spread**2 + SIGMAS * spread:
            arm = int(misfits.sum(axis=0).argmax())
            shares = counts[:, arm] / sizes[:, 0]
            raise InputError(
                f"the share of {brief(log.arms[arm])} goes from {shares.min():.1%} to "
                f"{shares.max():.1%} along the log, so arms were not drawn in fixed shares. "
                "Name a column with each row's chance of its arm (--probability), or, if the rows "
                "are merely out of order, one with their times (--time)"
            )
