"""Building blocks for compiled code. They know nothing of experiments."""

from typing import Any

from numpy.typing import NDArray

Table = NDArray[Any]  # a structured array
