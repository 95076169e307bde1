"""Lower bounds on what making room costs on each node, so that few nodes need an exact search."""

from collections.abc import Callable, Iterator

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.planner.draft import Draft
from priority_operator.planner.fit import Fit

_BATCH = 96


def promising_nodes(
    draft: Draft, fit: Fit, nodes: Mask, rows: Ints, costs: Floats, ceiling: Callable[[], float]
) -> Iterator[int]:
    """The nodes that might beat the best cost so far: in batches by a rough bound, then by a tight one."""
    on = draft.running.node[rows]
    # Each pod's relief as a part of what its node lacks, for each check.
    parts = [
        np.minimum(1, check.relief(rows) / np.where(check.excess > 0, check.excess, np.inf)[on])
        for check in fit.relievable
        if check.relief
    ]
    prices = [costs / np.maximum(part, 1e-12) for part in parts]
    rough = np.zeros(len(nodes))
    for check, price in zip(fit.relievable, prices, strict=True):
        lowest = np.full(len(nodes), np.inf)
        np.minimum.at(lowest, on, price)
        rough = np.maximum(rough, np.where(check.excess > 0, lowest, 0))

    names = draft.nodes.name_order
    slots = np.flatnonzero(nodes)
    slots = slots[np.lexsort((names[slots], rough[slots]))]
    for start in range(0, len(slots), _BATCH):
        batch = slots[start : start + _BATCH]
        batch = batch[rough[batch] < ceiling()]
        if not len(batch):
            return
        inside = np.zeros(len(nodes), bool)
        inside[batch] = True
        picked = np.flatnonzero(inside[on])
        tight = rough
        for part, price in zip(parts, prices, strict=True):
            tight = np.maximum(tight, _fractional(on[picked], part[picked], price[picked], len(nodes)))
        for slot in batch[np.lexsort((names[batch], tight[batch]))].tolist():
            if tight[slot] >= ceiling():
                break
            yield slot


def _fractional(on: Ints, part: Floats, price: Floats, size: int) -> Floats:
    """The cost per node if fractions of pods could be evicted, best price first."""
    order = np.lexsort((price, on))
    on, part, price = on[order], part[order], price[order]
    per_node = np.bincount(on, part, size)
    before = np.cumsum(part) - part - (np.cumsum(per_node) - per_node)[on]
    # The margin keeps rounding errors from making the bound too high.
    return np.bincount(on, np.clip(1 - 1e-9 - before, 0, part) * price, size).astype(float)
