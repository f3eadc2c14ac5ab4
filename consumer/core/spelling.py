"""One text for a value that names an arm or a segment, whichever type it came as."""

from decimal import Decimal
from numbers import Integral, Real


def spelling(value: object) -> str | None:
    """`true`, `12` (also for 12.0) or `9.99`. None for what cannot be a name, such as a list."""
    if isinstance(value, str | None):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Integral):
        return str(int(value))
    if isinstance(value, float | Real | Decimal):
        number = float(value)
        return str(int(number)) if number.is_integer() else repr(number)
    return None
