"""Joining, counting and deciding. Nothing here does I/O or reads a clock.

A `Shard` is a fold over the `records` of its journal. For a block of events, `sources` drops the
rows that it has had before, the `roster` turns names into small integers, the `join` turns rows
into outcomes, and `stats` tallies those. A decision is worked out from the tally whenever it is
asked for. `transfer` turns an experiment into its `portable` form, and back.
"""
