"""Lower bounds on what making room costs on each node, so that few nodes need an exact search."""

from collections.abc import Callable, Iterator

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.planner.draft import Draft
from priority_operator.planner.rules.fit import Fit

# The tight bound takes a sort, so it starts with this many nodes, which usually hold the best plan.
_FIRST_BATCH = 64
_BATCH_GROWTH = 8  # each further batch is so many times larger: four of them cover any cluster
_ROUNDING = 1e-9  # a bound this close to the best cost promises nothing but a tie
_TINY = 1e-18  # stands in for a divisor of zero


def promising_nodes(
    draft: Draft,
    fit: Fit,
    nodes: Mask,
    rows: Ints,
    costs: Floats,
    alone: Floats,
    ceiling: Callable[[], float],
) -> Iterator[int]:
    """The nodes that might beat the best cost so far: in batches by a rough bound, then by a tight one.

    A set of victims costs at least the sum of their `costs`, and at least each one's cost `alone`.
    """
    on, size = draft.running.node[rows], len(nodes)
    # For each check, each pod's relief as a part of what its node lacks; 1 where the node lacks nothing.
    parts = []
    for check in fit.relievable:
        assert check.relief
        lacking = check.excess[on]
        parts.append(np.where(lacking > 0, np.minimum(1, check.relief(rows) / np.maximum(lacking, 1)), 1))
    rough = np.maximum.reduce([_least(on, _price(costs, part), size) for part in parts])
    if alone is not costs:
        rough = np.maximum(rough, _least(on, alone, size))

    names, slots = draft.nodes.name_order, np.flatnonzero(nodes)
    slots = slots[np.lexsort((names[slots], rough[slots]))]
    start, length = 0, _FIRST_BATCH
    while start < len(slots) and rough[slots[start]] + _ROUNDING < ceiling():
        batch = slots[start : start + length]
        start, length = start + length, length * _BATCH_GROWTH
        inside = np.zeros(size, bool)
        inside[batch[rough[batch] < ceiling()]] = True
        picked = np.flatnonzero(inside[on] & (alone < ceiling()))
        tight = _tight(on[picked], costs[picked], alone[picked], [part[picked] for part in parts], size)
        for slot in batch[np.lexsort((names[batch], tight[batch]))].tolist():
            if tight[slot] + _ROUNDING >= ceiling() < np.inf:
                break
            yield slot


def _tight(on: Ints, costs: Floats, alone: Floats, parts: list[Floats], size: int) -> Floats:
    """Every victim is needed, so a plan is either one pod that frees enough, or several that each do not."""
    suffices = np.minimum.reduce(parts) >= 1
    single = _least(on[suffices], alone[suffices], size)
    on, costs = on[~suffices], costs[~suffices]
    several = np.maximum(2 * _least(on, costs, size), _least(on, alone[~suffices], size))
    for part in parts:
        several = np.maximum(several, _fractional(on, costs, part[~suffices], size))
    return np.minimum(single, several)


def _price(costs: Floats, part: Floats) -> Floats:
    """What all that a node lacks would cost at this pod's rate."""
    return costs / np.maximum(part, _TINY)


def _least(on: Ints, values: Floats, size: int) -> Floats:
    """The smallest value on each node."""
    least = np.full(size, np.inf)
    np.minimum.at(least, on, values)
    return least


def _fractional(on: Ints, costs: Floats, part: Floats, size: int) -> Floats:
    """The cost per node if fractions of pods could be evicted, best price first."""
    price = _price(costs, part)
    order = np.lexsort((price, on))
    on, part, price = on[order], part[order], price[order]
    per_node = np.bincount(on, part, size)
    before = np.cumsum(part) - part - (np.cumsum(per_node) - per_node)[on]
    cost = np.bincount(on, np.clip(1 - before, 0, part) * price, size)
    return np.where(per_node >= 1 - _ROUNDING, cost, np.inf)
