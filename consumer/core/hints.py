"""The error for a name that is not known, with what may have been meant."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from reprlib import repr as brief

from consumer.errors import InputError


def unknown(kind: str, name: object, known: Collection[str]) -> InputError:
    hint = ""
    if nearest := get_close_matches(re.sub(r"[-. ]", "_", str(name)[:100].lower()), known, n=1):
        hint = f"; did you mean {nearest[0]!r}?"
    elif 0 < len(known) <= 12:
        hint = f"; use one of {', '.join(sorted(known))}"
    return InputError(f"unknown {kind} {brief(name)}{hint}")
