"""`ucb-sim backtest`: what each policy would have earned on a log of another's traffic.

A log holds the reward of only the arm that was shown. If that arm was drawn with probability p,
and the policy under test would have given it the weight w, the row stands for w / p of that
policy's impressions. That ratio is the row's *importance*.

`play` runs a policy along the log to find the importances, `support` checks that the log can stand
for that policy's traffic, and `estimate` gives the mean reward and its interval.
"""

from producer_sim.backtest.command import add_arguments, run

__all__ = ["add_arguments", "run"]
