"""Joining, counting and deciding. Nothing here does I/O or reads a clock."""
