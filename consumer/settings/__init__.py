"""The files that people write: the worker's settings, and declarations of experiments."""

from consumer.settings.experiments import declaration, load_experiments
from consumer.settings.values import duration_ms
from consumer.settings.worker import Settings, load_settings

__all__ = ["Settings", "declaration", "duration_ms", "load_experiments", "load_settings"]
