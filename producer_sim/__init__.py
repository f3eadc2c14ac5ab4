"""Simulated traffic, and a real local broker to send it through."""
