"""Small integers for the names of experiments or arms."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.ids import hash_ids, join_ids
from consumer.core.native.lookup import MISSING, Lookup

ABSENT, TOO_LONG = 0, 1  # the codes of a name that is none

Column = Sequence[str | int | None]


class Names:
    """A name's code is its index in `known`."""

    def __init__(self, default: str | None = None) -> None:
        self.known = ["", ""]
        self._default = default
        self._by_name: dict[str, int] = {}
        self._by_hash = Lookup()  # twice as fast as asking a dict for each event

    def __len__(self) -> int:
        return len(self._by_hash)

    def codes(self, columns: Sequence[Column]) -> NDArray[np.int32]:
        """The columns are the parts of each name, which are joined with slashes."""
        keys = join_ids([hash_ids(column) for column in columns])
        codes = self._by_hash.get(keys)
        if not len(codes) or codes.min() != MISSING:
            return codes
        missing = np.flatnonzero(codes == MISSING)
        new_keys, firsts = np.unique(keys[missing], return_index=True)
        names = ([column[row] for column in columns] for row in missing[firsts].tolist())
        self._by_hash.add(new_keys, [self._code(parts) for parts in names])
        return self._by_hash.get(keys)

    def _code(self, parts: Column) -> int:
        name = self._default if None in parts or "" in parts else "/".join(map(str, parts))
        if not name:
            return ABSENT
        if not limits.name_fits(name):
            return TOO_LONG
        if name not in self._by_name:
            self._by_name[name] = len(self.known)
            self.known.append(name)
        return self._by_name[name]
