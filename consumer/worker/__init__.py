"""The long-running process.

It has two stages, `ingest` and `decide`, which meet only in the journal. Each is a `step` that does
a little work and returns. `run` gives each a thread, and the fault simulation calls the same steps
in any order that it likes. `bootstrap` comes first: it creates and checks the worker's topics.

Three things pace the work: `ingest.batching`, `decide.limiter` and each stage's `timer`. A step
that meets an outage raises, and its `loop` tries again. The `watchdog` notices a stuck partition.
"""
