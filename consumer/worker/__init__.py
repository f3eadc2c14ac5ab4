"""The loops of the worker."""
