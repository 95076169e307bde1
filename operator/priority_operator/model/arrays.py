"""Names for the numpy arrays that the view and the planner pass around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

FIRST_SIZE = 8  # rows of a new table; any small number would do


def next_size(size: int) -> int:
    """The size for a table that is full. A quarter more wastes little memory, and copies seldom enough."""
    return size + size // 4 + FIRST_SIZE


def grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    """The array, padded with zeros to this size."""
    if size == len(array):
        return array
    return np.concatenate([array, np.zeros(size - len(array), array.dtype)])


def totals(groups: Ints, amounts: NDArray[Any] | None, size: int) -> Ints:
    """The sum of the amounts, or the count, in each group."""
    if amounts is None:
        return np.bincount(groups, minlength=size)
    sums = np.zeros(size, np.int64)  # bincount would add in floats, which lose bytes above 8Pi
    np.add.at(sums, groups, amounts.astype(np.int64, copy=False))
    return sums
