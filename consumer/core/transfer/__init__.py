"""Taking an experiment's counts out of a shard, and putting them into another.

`exporting` copies its rows, with places among its arms for slots. `importing` gives those rows to
an experiment that has no counts, which then decides just as the original did. Where there are
counts already, or only another system's totals, `totals` adds them as its oldest history.

The ids that the join holds are not copied.
"""
