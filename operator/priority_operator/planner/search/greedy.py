"""A quick choice of victims on one node, for when the exact search has run out of steps without any.

Running out of steps must not protect a pod. Otherwise a tenant could keep its pods running by putting them
under PDBs that take too long to untangle.
"""

from collections.abc import Sequence
from operator import le, sub

import numpy as np

from priority_operator.planner.search.options import Amounts, Option

# Each is one try. At 0 all that the node lacks counts alike; the higher, the more only what it lacks most.
_EMPHASES = (1, 8, 0)


def any_victims(options: Sequence[Option], need: Amounts, room: Amounts) -> list[Option] | None:
    """Victims that relieve `need` within each cap's `room`, all needed but perhaps not the cheapest."""
    tries = (_most_useful_first(options, need, room, emphasis) for emphasis in _EMPHASES)
    return next(filter(None, tries), None)


def _most_useful_first(
    options: Sequence[Option], need: Amounts, room: Amounts, emphasis: int
) -> list[Option] | None:
    scale = np.maximum(1, np.array(need, float))
    relief = np.array([each.relief for each in options], float) / scale
    left, chosen, untried = list(room), [], np.ones(len(options), bool)
    while max(need) > 0:
        lacking = np.maximum(0, np.array(need, float) / scale)
        usefulness = (np.minimum(relief, lacking) @ lacking**emphasis) * untried
        for index in np.argsort(-usefulness, kind="stable")[: np.count_nonzero(usefulness)].tolist():
            untried[index], option = False, options[index]
            if all(left[cap] > 0 for cap in option.caps):
                break
        else:
            return None
        chosen.append(option)
        need = tuple(map(sub, need, option.relief))
        for cap in option.caps:
            left[cap] -= 1
    return _without_needless(chosen, tuple(-each for each in need))


def _without_needless(chosen: list[Option], surplus: Amounts) -> list[Option]:
    """Spares the highest ranks first, and within a rank the costliest."""
    needed = []
    for option in sorted(chosen, key=lambda each: (-each.rank, -each.cost)):
        if all(map(le, option.relief, surplus)):
            surplus = tuple(map(sub, surplus, option.relief))
        else:
            needed.append(option)
    return needed
