"""Kafka's record batches, read without a Python object for each record.

`batches` finds the committed batches of a fetch, `compression` expands them, and `framing` cuts
them into columns of offsets, times and values.
"""
