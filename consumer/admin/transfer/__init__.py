"""`ucb export` and `ucb import`.

Decisions hold only totals, so both commands rebuild each shard from its snapshot and its journal.
`exporting` copies the experiments out of those, and `file` writes and reads them as JSON.
`importing` first tries the whole file on its own copies of the shards, by the very code that the
workers will run, and only then gives the records for the journal.

These modules need Numba, so `Admin` loads them on first use.
"""
