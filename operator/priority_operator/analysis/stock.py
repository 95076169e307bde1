"""An approximation of kube-scheduler's own choices, for simulating pods that the operator does not manage."""

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.fit import Fit
from priority_operator.planner.shields import lower_priority
from priority_operator.planner.victim_info import victim_infos


def emptiest(draft: Draft, nodes: Mask) -> str:
    """Its default scoring favours the node with most left; soft preferences are not modelled."""
    table, slots = draft.nodes, np.flatnonzero(nodes)
    left = [
        table.free[each][slots] / table.average[each] for each in ("cpu", "memory") if each in table.average
    ]
    return table.name(slots[np.lexsort((table.name_order[slots], -np.sum([0 * slots, *left], axis=0)))[0]])


def stock_victims(draft: Draft, pod: Pod, fit: Fit) -> list[Pod]:
    """Knows none of our shields. It avoids a spent PDB if it can, and breaks it if it cannot."""
    running, info = draft.running, victim_infos(draft)
    lower = np.flatnonzero(lower_priority(draft, pod.template))
    attempts = [lower]
    if spent := [hash(key) for key in draft.cluster.exhausted_pdbs]:
        attempts.insert(0, lower[~np.isin(info.pdb, spent)[running.template[lower]]])
    for rows in attempts:
        priorities = info.priority[running.template[rows]]
        for top in np.unique(info.priority[info.priority < pod.priority]).tolist():
            candidates = rows[priorities <= top]
            nodes = fit.fits_without(candidates)
            for keep in fit.keeps:
                nodes &= (
                    draft.per_node(candidates, keep.templates[running.template[candidates]]) <= keep.spare
                )
            if nodes.any():
                slots = np.flatnonzero(nodes)
                lacking = sum(
                    np.maximum(0, each.excess[slots]) / each.excess.max() for each in fit.relievable
                )
                slot = slots[np.lexsort((draft.nodes.name_order[slots], np.asarray(lacking)))[0]]
                return _after_reprieves(
                    draft, fit, slot, candidates[running.node[candidates] == slot].tolist()
                )
    return []


def _after_reprieves(draft: Draft, fit: Fit, slot: int, rows: list[int]) -> list[Pod]:
    """All candidates are taken off the node, and put back, most important first, while the pod still fits."""
    running = draft.running
    rows.sort(key=lambda row: (-running.pod(row).priority, running.pod(row).started, running.pod(row).key))
    failing = [each for each in fit.relievable if each.excess[slot] > 0]
    reliefs = [each.relief(np.array(rows)).tolist() for each in failing if each.relief]
    surplus = [sum(relief) - int(each.excess[slot]) for each, relief in zip(failing, reliefs, strict=True)]
    victims = []
    for row, relief in zip(rows, zip(*reliefs, strict=True), strict=True):
        remaining = [spare - amount for spare, amount in zip(surplus, relief, strict=True)]
        if min(remaining) >= 0:
            surplus = remaining
        else:
            victims.append(running.pod(row))
    return victims
