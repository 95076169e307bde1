"""Says what is in the way on each node when no plan was found."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Refusal
from priority_operator.planner.reasons import Obstacle, Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.shields.shield import Shield

# Shielded pods whose PDBs or policies an obstacle names. A message shows only a few names anyway.
_MOST_PODS_NAMED = 200


class DeadEnd(NamedTuple):
    """Why the search failed on a node that had enough unshielded pods."""

    reason: Reason
    names: tuple[str, ...] = ()
    until: float = 0


def explain(
    draft: Draft,
    template: Template,
    fit: Fit,
    lower: Mask,
    shields: list[Shield],
    dead_ends: dict[int, DeadEnd],
) -> Refusal:
    unexplained = draft.nodes.present.copy()
    unexplained[list(dead_ends)] = False
    rules = []
    for check in fit.fixed:
        if (failing := unexplained & (check.excess > 0)).any():
            rules.append(Obstacle(check.reason, check.detail, _names(draft, failing)))
            unexplained &= ~failing
    hopeless = [unexplained & ~passes for passes in fit.relieved(np.flatnonzero(lower))]
    for check, failing in zip(fit.relievable, hopeless, strict=True):
        if failing.any():
            rules.append(Obstacle(check.reason, check.detail, _names(draft, failing)))
            unexplained &= ~failing
    rules.sort(key=lambda each: -len(each.nodes))
    obstacles = (*_grouped(draft, dead_ends), *_shielded(draft, fit, lower, shields, unexplained), *rules)
    return Refusal(obstacles, scattered=_is_scattered(draft, template, fit))


def _is_scattered(draft: Draft, template: Template, fit: Fit) -> bool:
    """Whether some node is large enough, and the free room of all would do."""
    if not all(map(draft.offers, template.requests)):
        return False
    return all(
        np.maximum(0, draft.free(resource, template.priority)[fit.possible]).sum(dtype=float) >= amount
        for resource, amount in template.requests.items()
    ) and bool(fit.fits_without(np.flatnonzero(draft.staying)).any())


def _shielded(
    draft: Draft, fit: Fit, lower: Mask, shields: list[Shield], unexplained: Mask
) -> list[Obstacle]:
    """Lifts the shields from the briefest on. A node is put down to the one whose lifting frees it."""
    obstacles = []
    for index, shield in enumerate(shields):
        if not unexplained.any():
            break
        unshielded = lower & unexplained[draft.running.node]
        for later in shields[index + 1 :]:
            unshielded &= ~later.rows
        if (freed := unexplained & fit.fits_without(np.flatnonzero(unshielded))).any():
            rows = np.flatnonzero(unshielded & shield.rows & freed[draft.running.node])
            names = tuple(
                sorted({name for row in rows[:_MOST_PODS_NAMED].tolist() for name in shield.names(row)})
            )
            obstacles.append(
                Obstacle(shield.reason, "", _names(draft, freed), names, shield.until(rows), True)
            )
            unexplained = unexplained & ~freed
    return obstacles


def _grouped(draft: Draft, dead_ends: dict[int, DeadEnd]) -> list[Obstacle]:
    slots: defaultdict[Reason, list[int]] = defaultdict(list)
    for slot, dead_end in dead_ends.items():
        slots[dead_end.reason].append(slot)
    return [
        Obstacle(
            reason,
            nodes=tuple(sorted(map(draft.nodes.name, group))),
            names=tuple(sorted({name for slot in group for name in dead_ends[slot].names})),
            until=min(dead_ends[slot].until for slot in group),
            shield=True,
        )
        for reason, group in slots.items()
    ]


def _names(draft: Draft, nodes: Mask) -> tuple[str, ...]:
    """Thousands of refusals name the same nodes, so they share one tuple."""

    def compute() -> tuple[str, ...]:
        return tuple(sorted(map(draft.nodes.name, np.flatnonzero(nodes).tolist())))

    return draft.nodes.memo(("names", nodes.tobytes()), compute)
