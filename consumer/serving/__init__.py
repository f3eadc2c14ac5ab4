"""Choosing arms where they are shown.

A `Follower` thread keeps a `Feed` of the newest decisions, and `DecisionClient` turns a decision
and a unit into an arm with a `Chooser`. All this runs inside users' servers, so it loads no numpy.
`ofrep` offers the same choices over HTTP, for other languages.
"""
