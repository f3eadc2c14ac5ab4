"""The formats in which the worker keeps its own records in Kafka.

Each has a schema of its own, apart from the classes of the core, and is validated when it is read.
Only the newest version is written, and every released one can be read.
"""
