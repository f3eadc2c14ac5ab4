"""The second stage: from the journal to the decisions.

`Decide` keeps an `OwnedShard` for each journal partition that it is assigned. That restores the
shard from its `SnapshotStore`, and folds the journal into it. The `Publisher` sends the decisions
that have changed, as fast as the `Limiter` allows. Whatever the owner resolves goes back through
the journal, by the `ControlWriter`, so that a replay does the same.
"""
