"""Chooses among the nodes on which a pod fits without any victim."""

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.waits import Waits
from priority_operator.planner.draft import Draft

# Seconds. Waits this close count as equal, since deadlines are rounded to the second.
_SAME_WAIT = 2.0


def best_free_node(draft: Draft, pod: Pod, fits: Mask) -> tuple[int, bool]:
    """Its slot, and whether pods are leaving it.

    Prefers the least waiting, and then the tightest fit, which keeps larger gaps whole.
    """
    slots = np.flatnonzero(fits)
    being_freed = np.isin(slots, draft.running.node[list(draft.leaving)])
    waits = Waits(draft, pod.template).without_victims()[slots] if draft.leaving else np.zeros(len(slots))
    average = draft.nodes.average
    slack = np.sum(
        [
            draft.free(each, pod.priority)[slots] / average[each]
            for each in pod.template.requests
            if each in average
        ],
        0,
    )
    changes_node = slots != draft.nodes.slots.get(pod.nominated, -1)
    best = np.lexsort(
        (draft.nodes.name_order[slots], slack, changes_node, being_freed, np.ceil(waits / _SAME_WAIT))
    )[0]
    return int(slots[best]), bool(being_freed[best])
