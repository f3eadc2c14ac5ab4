"""The only code that imports kafka-python.

`port` says what the rest of the program needs of Kafka, in plain values and three kinds of error.
The fault simulation supplies that in memory, and `KafkaCluster` supplies it from a real cluster.

`KafkaCluster` runs inside users' servers, so its clients are the library's own, unchanged. The
worker needs more speed than those have, and uses `TunedCluster`: `internals` patches its clients,
and `records` turns their fetches into columns.
"""
