"""Ctrl-C and SIGTERM for the commands, from their first line on.

Python's own answer is to raise KeyboardInterrupt wherever the program happens to be. In an import,
or in Numba's compiler, that becomes some other error, or is printed and then ignored. So a command
holds the signals until it has read its arguments, and then says how they are to be answered.
"""

import os
import signal
from collections.abc import Callable

_taken: list[int] = []
_held: list[int] = []


def hold(*numbers: int) -> None:
    """Keep these signals for `answer`. One that is ignored, as under nohup, stays so."""
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            _taken.append(number)
            signal.signal(number, lambda number, _: _held.append(number))


def answer(handler: Callable[[int], object]) -> None:
    """Give the handler the signals that `hold` took, starting with any that has come since."""
    for number in _taken:
        signal.signal(number, lambda number, _: handler(number))
    if _held:
        handler(_held.pop())


def exit_at_once(number: int) -> None:
    """For a command with nothing to clean up. The status is the one that a shell would report."""
    os._exit(128 + number)
