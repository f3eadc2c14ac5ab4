"""The only code that imports kafka-python.

`port` says what the rest of the program needs of Kafka, and `cluster` supplies it from a real one.
"""
