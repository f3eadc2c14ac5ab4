"""What operators see: metrics, probes, the API and the live page."""
