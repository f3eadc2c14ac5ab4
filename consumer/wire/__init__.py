"""Bytes to and from the values of the core."""
