"""The first stage: from the input partitions to the journal.

`Ingest` keeps up the group membership, and runs an `IngestTask` for each assignment. The task
fetches records, the `Packer` turns them into a block for each shard, and the `Outbox` sends those
in order. Once a second the task reports how far every partition has come, which `Inputs` knows, and
commits.
"""
