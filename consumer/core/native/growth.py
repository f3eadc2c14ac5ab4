"""Arrays that grow with the number of experiments or arms."""

import numpy as np

from consumer.core.native import Table


def grown(array: Table, size: int) -> Table:
    """`array`, or a longer copy of it that ends in zeros."""
    if size <= len(array):
        return array
    longer = np.zeros(size + size // 4, array.dtype)
    # As bytes, since numpy would copy a structured array field by field.
    longer.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return longer
