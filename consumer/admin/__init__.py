"""Managing experiments from outside the workers.

`Admin` never talks to a worker. It reads the decisions to see how things stand, and writes its
changes to the journal, where each shard's owner finds them. `transfer` exports and imports.
"""
