"""Which running pods may be moved for a preemptor, and whether their replacements can start first."""

from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.deployments import Deployment, deployment_key
from priority_operator.model.pods import Template
from priority_operator.model.running import LONGEST_START_UP
from priority_operator.planner.cost.lost_work import workload_hashes
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.rules.volumes import claims_of
from priority_operator.planner.shields.shield import own_shields, passing_shields
from priority_operator.planner.shields.victim_info import SEVERAL_PDBS, victim_infos
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.terms import terms_of

_SHARED_ACCESS = {"ReadWriteMany", "ReadOnlyMany"}
# Seconds.
_TO_MAKE_A_POD = 2.0  # for the ReplicaSet, the scheduler and the kubelet, before a replacement starts up
_UNKNOWN_START_UP = 60.0  # assumed where no replica's Ready condition still dates from its start


class Movers(NamedTuple):
    """By template or by row."""

    started_first: Mask  # the old pod goes once its replacement is available
    evicted_first: Mask

    @property
    def either(self) -> Mask:
        return self.started_first | self.evicted_first


def may_have_movers(cluster: Cluster) -> bool:
    """A quick look, which spares most decisions the rest."""
    policies = cluster.eviction_policies.values()
    return bool(cluster.deployments) or any(each.spec.as_victim.movable for each in policies)


def deployment_of(cluster: Cluster, template: Template) -> Deployment | None:
    return cluster.deployments.get(deployment_key(template.lifecycle.workload))


def movable_templates(draft: Draft, priority: int) -> Movers:
    """What the policies and the pods' own kinds allow, for a preemptor of this priority."""

    def compute() -> Movers:
        info, able = victim_infos(draft), draft.memo("able to move", lambda: _able_to_move(draft))
        chosen = info.movable > 0
        allowed = np.where(
            chosen, info.own_rank <= priority, (info.own_rank < priority) & (info.movable == 0)
        )
        marked = draft.templates.column("do not evict", lambda each: each.do_not_evict, intrinsic=True)
        allowed &= info.comes_back & ~info.placeholder & (chosen | ~marked)
        return Movers(able.started_first & allowed, able.evicted_first & allowed & chosen)

    return draft.memo(("movable", priority), compute)


def _able_to_move(draft: Draft) -> Movers:
    cluster, templates = draft.cluster, draft.templates

    def can_be_replaced(each: Template) -> bool:
        """A member of a group takes the group with it, so it is never merely moved."""
        life = each.lifecycle
        tied = life.group or life.fails_owner or each.disks or each.owner_kind in ("Node", "DaemonSet")
        return not tied and not any(each.limits_passed()) and life.scheduler in cluster.scheduler_names

    replaceable = templates.column("can be replaced", can_be_replaced, intrinsic=True) & (templates.pods > 0)
    of_deployment = templates.column(
        "of a Deployment", lambda each: bool(deployment_key(each.lifecycle.workload)), intrinsic=True
    )
    pinned = templates.column("pinned", lambda each: each.lifecycle.pinned, intrinsic=True)
    ready = [each for each in cluster.deployments.values() if each.steady and not each.refused]
    steady = replaceable & _of_workloads(draft, [each.workload for each in ready])
    adopted = templates.column("adopted", lambda each: each.lifecycle.adopted, intrinsic=True)
    surges = steady & ~adopted & _of_workloads(draft, [each.workload for each in ready if each.surge])
    has_claims = templates.column("has claims", lambda each: bool(each.claims), intrinsic=True)
    for slot in np.flatnonzero(surges & has_claims).tolist():
        if template := templates.at[slot]:
            surges[slot] = all(
                _SHARED_ACCESS & each.spec.access_modes for each in claims_of(cluster, template)
            )
    return Movers(surges, np.where(of_deployment, steady & ~surges, replaceable & ~pinned))


def _of_workloads(draft: Draft, workloads: list[str]) -> Mask:
    return np.isin(workload_hashes(draft), np.fromiter(map(hash, workloads), np.int64))


def movers_for(draft: Draft, template: Template, fit: Fit) -> Movers:
    """By row, the pods that may be moved for this preemptor now. Every shield holds."""
    running, allowed = draft.running, movable_templates(draft, template.priority)
    if not allowed.either.any():
        return Movers(*np.zeros((2, len(running.used)), bool))
    free = draft.staying & ~draft.memo("resting from moves", lambda: _resting(draft))
    free[[*draft.terminating, *draft.leaving_later]] = False
    within_pdbs = free.copy()
    terms = terms_of(draft.cluster, template)
    for shield in (*passing_shields(draft, template), *own_shields(draft, template, terms, fit)):
        if shield.reason is Reason.PDB:
            within_pdbs &= ~shield.rows
        elif shield.reason is not Reason.WouldReturnHigher:  # `movable_templates` has seen to the ranks
            free &= ~shield.rows
    # A replacement adds one healthy pod, which is enough for any PDB that is not broken already.
    surges = allowed.started_first & ~draft.memo("under broken PDBs", lambda: _under_broken_pdbs(draft))
    return Movers(
        free & running.ready & surges[running.template],
        free & within_pdbs & allowed.evicted_first[running.template],
    )


def _resting(draft: Draft) -> Mask:
    """By row, the pods that are being moved or just were, and the workloads whose last move failed."""
    running, unseen = draft.running, draft.unseen
    failed = [workload for workload, until in unseen.denied.items() if until > draft.now]
    rows: Mask = _of_workloads(draft, failed)[running.template]
    uids = (*draft.cluster.detached, *unseen.moved, *(each.uid for each in unseen.replacements.values()))
    rows[[running.rows[uid] for uid in uids if uid in running.rows]] = True
    return rows


def _under_broken_pdbs(draft: Draft) -> Mask:
    pdbs = draft.cluster.pdbs
    broken = [hash(key) for key in draft.cluster.exhausted_pdbs if not pdbs[key].is_met]
    return np.isin(victim_infos(draft).covering_pdb, [SEVERAL_PDBS, *broken])


def start_up_seconds(draft: Draft) -> Floats:
    """By template, how long a Deployment's replacement is expected to take until it is available.

    A pod that was unready for a moment looks slow ever after, so the quickest replica counts.
    """

    def compute() -> Floats:
        running, seconds = draft.running, np.full(len(draft.templates), np.inf)
        rows: Ints = np.flatnonzero(running.used & running.ready)
        np.minimum.at(seconds, running.template[rows], running.work_limit[rows])
        seconds[seconds >= LONGEST_START_UP] = _UNKNOWN_START_UP
        waits = {
            each.workload: each.min_ready for each in draft.cluster.deployments.values() if each.min_ready
        }
        for slot in np.flatnonzero(_of_workloads(draft, list(waits))).tolist():
            if template := draft.templates.at[slot]:
                seconds[slot] += waits[template.lifecycle.workload]
        seconds += _TO_MAKE_A_POD
        return seconds

    return draft.memo("start-up seconds", compute)
