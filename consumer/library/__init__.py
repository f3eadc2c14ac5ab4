"""The policies in the user's own process, without Kafka.

`Engine` drives one shard as a worker would. `Bandit` plays one round at a time, for notebooks.
"""
