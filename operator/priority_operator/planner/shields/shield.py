"""Everything that keeps a lower-priority pod from being a victim."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.groups import Group
from priority_operator.model.pods import Template
from priority_operator.planner.cost.units import unit_traits
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Obstacle, Reason
from priority_operator.planner.rules.affinity import partners_of
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.rules.spread import peers_of
from priority_operator.planner.shields.allowance import (
    budget_left,
    budget_name,
    budget_returns_at,
    charged_pdb,
    counts_against,
    limits_for,
)
from priority_operator.planner.shields.victim_info import SEVERAL_PDBS, victim_infos
from priority_operator.policy.budgets import Limit
from priority_operator.policy.terms import Terms

_ABOVE_ANY_PRIORITY = 2**31


class Shield(NamedTuple):
    reason: Reason
    rows: Mask  # the running pods that it covers
    names: Callable[[int], Iterable[str]] = lambda row: ()  # the PDBs, policies or pods to name for one row
    until: Callable[[Ints], float] = lambda rows: (
        0
    )  # when it first lifts from one of these rows; 0 if unknown


def lower_priority(draft: Draft, template: Template) -> Mask:
    """The staying pods that the scheduler itself would consider."""

    def compute() -> Mask:
        lower: Mask = (victim_infos(draft).priority < template.priority)[draft.running.template]
        lower[draft.terminating] = False
        return lower

    lower = draft.staying & draft.memo(("lower", template.priority), compute)
    lower[list(draft.leaving_later)] = False
    return lower


def passing_shields(draft: Draft, template: Template) -> Iterator[Shield]:
    """The shields that come and go with other plans and recent evictions."""
    yield from _marked(draft, Reason.NeededByPlan, _needed_by_plans(draft))
    yield from _replacements(draft, template.priority)
    for limit in limits_for(draft, template):
        if budget_left(draft, limit, template.priority, template.namespace) <= 0:
            yield _budget(draft, limit, template)
    yield from _pdbs(draft)


def own_shields(draft: Draft, template: Template, terms: Terms, fit: Fit) -> Iterator[Shield]:
    """The shields that hold whatever other plans do, the shortest-lived first."""
    running = draft.running
    yield from draft.memo("brief shields", lambda: list(_brief(draft.weak)))
    for needed in fit.needed_pods:
        yield Shield(
            Reason.NeededByAffinity, needed.templates[running.template] & (needed.spare <= 0)[running.node]
        )
    if group := template.lifecycle.group:
        yield from _marked(draft, Reason.OwnGroup, _fellow_members(draft, group))
    if terms.confined:
        elsewhere = ~draft.templates.in_namespace(template.namespace)
        yield from _marked(draft, Reason.OtherNamespace, elsewhere, lambda row: terms.confined)
    yield from draft.memo(
        ("lasting shields", template.priority), lambda: list(_lasting(draft.weak, template.priority))
    )


def shields_over(draft: Draft, row: int) -> list[Obstacle]:
    """What protects one running pod from any preemptor, the longest-lived first."""
    shields = (*_pdbs(draft), *_brief(draft), *_lasting(draft, _ABOVE_ANY_PRIORITY))
    return [
        Obstacle(each.reason, names=tuple(each.names(row)), until=each.until(np.array([row])))
        for each in reversed(shields)
        if each.rows[row]
    ]


def _marked(
    draft: Draft,
    reason: Reason,
    templates: NDArray[Any],
    names: Callable[[int], Iterable[str]] = lambda row: (),
) -> Iterator[Shield]:
    """A shield over the pods of the marked templates, if there are any."""
    if templates.any():
        yield Shield(reason, templates[draft.running.template], names)


def _fellow_members(draft: Draft, group: Group) -> Mask:
    """The templates of this group, and of all that follow the same leader."""
    numbers, traits = draft.templates.units.numbers, unit_traits(draft)
    found = np.zeros(len(traits), bool)
    for number in (numbers[key] for key in (group.key, group.part_of) if key in numbers):
        found |= (traits["group"] == number) | (traits["outer_group"] == number)
    return found


def _needed_by_plans(draft: Draft) -> Mask:
    """Evicting a pod that a held pod's affinity or spread counts on could strand the held pod."""
    needed = np.zeros(len(draft.templates), bool)
    distinct = {
        (held.placement, held.namespace, held.stored_labels): held
        for held, holds in draft.holds.items()
        if (held.placement.affinity or held.placement.spread) and any(hold.ours for hold in holds.values())
    }
    for held in distinct.values():
        if held.placement.affinity:
            needed |= partners_of(draft, held)
        for constraint in held.placement.spread:
            needed |= peers_of(draft, held, constraint)
    return needed


def _replacements(draft: Draft, priority: int) -> Iterator[Shield]:
    """A moved pod's replacement has the least to lose, and evicting it would only undo the move."""
    if replacements := draft.unseen.replacements:
        moved = (each for plan in draft.plans if plan.priority >= priority for each in plan.moves)
        uids = (replacements[each.pod.uid].uid for each in moved if each.pod.uid in replacements)
        rows = np.zeros(len(draft.running.used), bool)
        rows[[draft.running.rows[uid] for uid in uids if uid in draft.running.rows]] = True
        yield Shield(Reason.NeededByPlan, rows)


def _budget(draft: Draft, limit: Limit, template: Template) -> Shield:
    infos = victim_infos(draft)
    counted = draft.templates.column(
        ("budget", limit.policy, limit.scope), lambda each: counts_against(limit, infos.of(each))
    )
    return Shield(
        Reason.Budget,
        counted[draft.running.template],
        lambda row: (budget_name(limit),),
        lambda rows: budget_returns_at(draft, limit, template.priority, template.namespace),
    )


def _pdbs(draft: Draft) -> Iterator[Shield]:
    running, info = draft.running, victim_infos(draft)

    def blocked_by(keys: Iterable[str]) -> Mask:
        rows: Mask = np.isin(info.pdb, [hash(key) for key in keys])[running.template] & running.used
        for row in np.flatnonzero(rows & (running.starting | ~running.ready)).tolist():
            rows[row] = bool(charged_pdb(draft, row))
        return rows

    spent = [key for key, count in draft.pdbs.spent.items() if count and draft.pdbs.left(key) <= 0]
    if spent or draft.cluster.exhausted_pdbs:
        rows = draft.memo("exhausted PDBs", lambda: blocked_by(draft.cluster.exhausted_pdbs))
        yield Shield(Reason.PDB, rows | blocked_by(spent) if spent else rows, lambda row: info.at(row).pdbs)
        if draft.cluster.may_delete_pods:
            yield from _past_one_of_several(draft, {*spent, *draft.cluster.exhausted_pdbs})
    pdbs = draft.cluster.pdbs
    if unusable := draft.memo(
        "unusable PDBs", lambda: [key for key in draft.cluster.exhausted_pdbs if pdbs[key].unusable]
    ):
        yield Shield(Reason.UnusablePDB, blocked_by(unusable), lambda row: info.at(row).pdbs)


def _past_one_of_several(draft: Draft, used_up: set[str]) -> Iterator[Shield]:
    info = victim_infos(draft)
    blocked = info.pdb == SEVERAL_PDBS
    for slot in np.flatnonzero(blocked).tolist():
        template = draft.templates.at[slot]
        blocked[slot] = template is not None and not used_up.isdisjoint(info.of(template).pdbs)
    for shield in _marked(draft, Reason.PDB, blocked):
        yield Shield(shield.reason, shield.rows & ~draft.running.starting, lambda row: info.at(row).pdbs)


def _brief(draft: Draft) -> Iterator[Shield]:
    """The shields that time alone lifts."""
    running, info = draft.running, victim_infos(draft)
    if info.min_run_time.any():
        needs = info.min_run_time[running.template]
        evictable_at = running.started + needs
        yield Shield(
            Reason.MinRunTime,
            (needs > 0) & (evictable_at > draft.now),
            lambda row: info.at(row).terms.policies,
            lambda rows: float(evictable_at[rows].min()),
        )
    denied = {key: until for key, until in draft.unseen.denied.items() if until > draft.now}
    if denied:
        rows = np.zeros(len(running.used), bool)
        for key in denied:
            if key.endswith("/"):
                rows |= draft.templates.in_namespace(key[:-1])[running.template]
            elif key in running.rows:
                rows[running.rows[key]] = True
        yield Shield(
            Reason.EvictionDenied,
            rows,
            lambda row: (running.pod(row).key,),
            lambda rows: min(denied.values()),
        )


def _lasting(draft: Draft, priority: int) -> Iterator[Shield]:
    """The shields that stay until somebody changes the pod, a class, a policy or a PDB."""
    running, info = draft.running, victim_infos(draft)
    for reason, templates in info.shields():
        if not (reason is Reason.Observed and draft.observing):
            yield from _marked(draft, reason, templates, lambda row: info.at(row).shielded_by)
    overlapping = info.pdb == SEVERAL_PDBS
    if draft.cluster.may_delete_pods and overlapping.any():  # then it is enough that each of them allows it
        overlapping &= draft.templates.column("under too many PDBs", draft.cluster.pdb_index.too_many_over)
    for shield in _marked(draft, Reason.OverlappingPDBs, overlapping):
        yield Shield(shield.reason, shield.rows & ~running.starting, lambda row: info.at(row).pdbs)
    returns_higher = (info.own_rank >= priority) & (info.priority < priority)
    yield from _marked(draft, Reason.WouldReturnHigher, returns_higher, lambda row: (running.pod(row).key,))
