"""The log that the worker runs on, and the only code that imports kafka-python."""
