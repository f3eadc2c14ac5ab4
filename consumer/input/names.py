"""Small codes for the names and contexts that events repeat. Only a new one is ever spelt out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.native.lookup import MISSING, Lookup
from consumer.core.native.packed import Bytes
from consumer.input.scalars import Positions, spellings

UNNAMED, UNUSABLE = 0, 1  # the codes of a name that is absent, and of one that cannot be kept


class _Codes[Item]:
    """An item's code is its index in `known`."""

    def __init__(self, known: list[Item]) -> None:
        self.known = known
        self._by_item = {known[0]: 0}
        self._by_hash = Lookup()

    def __len__(self) -> int:
        return len(self._by_hash)

    def codes(
        self, keys: NDArray[np.uint64], data: Bytes, parts: Sequence[Positions]
    ) -> NDArray[np.int32]:
        """`keys` are the hashes of the items, and `parts` where the values of each one lie."""
        codes = self._by_hash.get(keys)
        [missing] = (codes == MISSING).nonzero()
        if not len(missing):
            return codes
        new_keys, firsts = np.unique(keys[missing], return_index=True)
        spelt = zip(*(spellings(data, part[missing[firsts]]) for part in parts), strict=True)
        self._by_hash.add(new_keys, [self._code(texts) for texts in spelt])
        return self._by_hash.get(keys)

    def _code(self, texts: tuple[str, ...]) -> int:
        raise NotImplementedError

    def _learn(self, item: Item) -> int:
        if item not in self._by_item:
            self._by_item[item] = len(self.known)
            self.known.append(item)
        return self._by_item[item]


class Names(_Codes[str]):
    """A name of several parts has slashes between them, and is absent unless it has them all."""

    def __init__(self, default: str | None = None) -> None:
        super().__init__(["", ""])
        self._default = default or ""

    def _code(self, texts: tuple[str, ...]) -> int:
        name = "/".join(texts) if all(texts) else self._default
        return self._learn(name) if _usable(name) else UNUSABLE


class Contexts(_Codes[tuple[str, ...]]):
    """An attribute that is missing or is no name is "". It never costs the event."""

    def __init__(self, attributes: int) -> None:
        super().__init__([("",) * attributes])

    def _code(self, texts: tuple[str, ...]) -> int:
        return self._learn(tuple(text if _usable(text) else "" for text in texts))


def _usable(name: str) -> bool:
    try:
        return limits.name_fits(name)
    except UnicodeEncodeError:
        return False
