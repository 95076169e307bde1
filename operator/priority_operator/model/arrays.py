"""Names for the numpy arrays that the view and the planner pass around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    if size == len(array):
        return array
    return np.concatenate([array, np.zeros(size - len(array), array.dtype)])


def totals(groups: Ints, amounts: NDArray[Any] | None, size: int) -> Ints:
    """The sum of the amounts, or the count, in each group."""
    return np.bincount(groups, amounts, size).astype(np.int64)
