"""The long-running process.

It has two stages, `ingest` and `decide`, which meet only in the journal. Each is a `step` that does
a little work and returns. `run` gives each a thread, and the fault simulation calls the same steps
in any order that it likes. `bootstrap` comes first: it creates and checks the worker's topics.
"""
