"""kube-scheduler's own preemption, for the pods that the operator does not manage."""

import numpy as np

from priority_operator.analysis.simulation.variation import (
    PDB_STATUS_LAGS,
    SAMPLE_MISSES_BEST_NODE,
    Variation,
)
from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.shields.shield import lower_priority
from priority_operator.planner.shields.victim_info import victim_infos

_ALWAYS_EXAMINED = 100  # nodes; where there are more candidates, the scheduler looks at a sample
_COMPARED = 8  # nodes whose victims are worked out: those that lack the least room


def stock_victims(draft: Draft, pod: Pod, fit: Fit, variation: Variation) -> list[int]:
    """The victims' rows. The scheduler ignores our policies, and breaks a PDB if it cannot spare it."""
    running = draft.running
    lower = np.flatnonzero(lower_priority(draft, pod.template))
    nodes = fit.fits_without(lower)
    for check in fit.relievable:
        if check.reason is Reason.DevicesInUse:  # it never preempts for a device
            nodes &= check.excess <= 0
    for needed in fit.needed_pods:
        nodes &= draft.per_node(lower, needed.templates[running.template[lower]]) <= needed.spare
    if not nodes.any():
        return []
    sees_pdbs = not variation.happens(PDB_STATUS_LAGS)
    if nodes.sum() <= _ALWAYS_EXAMINED or not variation.happens(SAMPLE_MISSES_BEST_NODE):
        nodes = _of_lowest_victims(draft, fit, nodes, lower, sees_pdbs)
    slots = np.flatnonzero(nodes)
    lacking = sum(
        (np.maximum(0, each.excess[slots]) / each.excess.max() for each in fit.relievable), 0 * slots
    )
    closest = variation.shuffled(slots[np.lexsort((draft.nodes.name_order[slots], lacking))].tolist())
    options = [
        _on_node(draft, fit, slot, lower[running.node[lower] == slot].tolist(), variation, sees_pdbs)
        for slot in closest[: 1 if variation.happens(SAMPLE_MISSES_BEST_NODE) else _COMPARED]
    ]
    return min(options)[1]


def _of_lowest_victims(draft: Draft, fit: Fit, nodes: Mask, lower: Ints, sees_pdbs: bool) -> Mask:
    info, templates = victim_infos(draft), draft.running.template
    attempts = [lower]
    if sees_pdbs and (spent := [hash(key) for key in draft.cluster.exhausted_pdbs]):
        attempts.insert(0, lower[~np.isin(info.pdb, spent)[templates[lower]]])
    for rows in attempts:
        priorities = info.priority[templates[rows]]
        for top in np.unique(priorities).tolist():
            if (freed := nodes & fit.fits_without(rows[priorities <= top])).any():
                return freed
    return nodes


def _on_node(
    draft: Draft, fit: Fit, slot: int, rows: list[int], variation: Variation, sees_pdbs: bool
) -> tuple[tuple[float, ...], list[int]]:
    """All candidates are taken off the node, and put back, most important first, while the pod still fits."""
    pods, pdbs = {row: draft.running.pod(row) for row in rows}, PdbCount(draft.cluster.pdbs)
    rows.sort(
        key=lambda row: (-pods[row].priority, pods[row].started + 2 * variation.jitter(), pods[row].key)
    )
    breaking = {row for row in rows if sees_pdbs and pdbs.take(pods[row], victim_infos(draft).at(row).pdbs)}
    rows.sort(key=lambda row: row not in breaking)
    failing = [each for each in fit.relievable if each.excess[slot] > 0]
    reliefs = [each.relief(np.array(rows)).tolist() for each in failing if each.relief]
    surplus = [sum(relief) - int(each.excess[slot]) for each, relief in zip(failing, reliefs, strict=True)]
    victims = []
    for row, relief in zip(rows, zip(*reliefs, strict=True), strict=True):
        remaining = [spare - amount for spare, amount in zip(surplus, relief, strict=True)]
        if min(remaining) >= 0:
            surplus = remaining
        else:
            victims.append(row)
    top, started = max((pods[row].priority, -pods[row].started) for row in victims)
    return (len(breaking.intersection(victims)), top, len(victims), started), victims
