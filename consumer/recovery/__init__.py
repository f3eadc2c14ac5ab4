"""Getting a shard back from Kafka, for its owner or for anyone who only wants to read it."""
