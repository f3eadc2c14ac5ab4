"""What operators see: metrics, probes, the API and the live page.

All of it is read from a `View` and the last decisions, at the time of asking. Nothing here changes
the worker.
"""
