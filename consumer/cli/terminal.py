"""Text for a terminal, some of which comes from events and cannot be trusted."""

from collections.abc import Sequence
from unicodedata import combining, east_asian_width


def printable(text: str) -> str:
    """Spell out line breaks and control codes, so that they cannot forge or hide output."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def table(rows: Sequence[Sequence[str]], alignments: str, indent: str = "") -> str:
    """`alignments` has a "<" or a ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, alignment: str) -> str:
        gap = " " * (width - _width(cell))
        return cell + gap if alignment == "<" else gap + cell

    lines = ("  ".join(map(padded, row, widths, alignments, strict=True)).rstrip() for row in cells)
    return "\n".join(indent + line for line in lines)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(letter) in "WF") for letter in text if not combining(letter))
