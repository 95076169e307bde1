"""Detached pods and place holders, and whether a running operator still looks after them."""

import shlex

import msgspec

from priority_operator.analysis.checks.findings import Finding
from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.analysis.inputs.manifests import dig
from priority_operator.model.deployments import DETACHED_SUFFIX, HASH_LABEL
from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.place_holders import PLACE_GATE, held_for
from priority_operator.policy.record import MoveRecord, Preemption

# Seconds for which the operator holds an evicted pod's place after its plan, at most: a Job's longest
# back-off, and a minute for the old pod to stop and the new one to be bound.
_HELD_PAST_ITS_PLAN = 660


def traces_of_moves(inventory: Inventory) -> list[Pod]:
    """Place holders are told by their gate: once the operator is removed, its namespace is not known."""
    cluster = inventory.cluster
    holders = [
        pod
        for pod in cluster.pods.values()
        if held_for(pod) and not pod.deadline and _has_our_gate(inventory, pod)
    ]
    return sorted((*cluster.detached.values(), *holders), key=lambda pod: pod.key)


def _has_our_gate(inventory: Inventory, pod: Pod) -> bool:
    gates = dig(msgspec.json.decode(inventory.details(pod).json), "spec").get("schedulingGates") or ()
    return {"name": PLACE_GATE} in gates


def plan_moving(cluster: Cluster, uid: str) -> tuple[Preemption, MoveRecord] | None:
    """The open plan that moves this pod."""
    for record in cluster.open_records.values():
        for each in record.spec.victims:
            if each.uid == uid and each.move:
                return record, each.move
    return None


def abandoned(inventory: Inventory, now: float) -> list[Pod]:
    """The traces that no running operator's plan accounts for."""
    traces, cluster = traces_of_moves(inventory), inventory.cluster
    if not traces or inventory.operator_runs is False:
        return traces
    awaited = {
        each.uid
        for record in cluster.preemptions.values()
        if not record.observed and now < record.ended_at + _HELD_PAST_ITS_PLAN
        for each in record.casualties
        if each.move and not each.starts_first
    }
    return [
        pod
        for pod in traces
        if not (plan_moving(cluster, held_for(pod) or pod.uid) or held_for(pod) in awaited)
    ]


def cure(pod: Pod) -> str:
    """The command that puts it right."""
    if held_for(pod):
        return shlex.join(("kubectl", "delete", "pod", "-n", pod.namespace, pod.name))
    label = f"{HASH_LABEL}={pod.template.labels[HASH_LABEL].removesuffix(DETACHED_SUFFIX)}"
    return shlex.join(("kubectl", "label", "pod", "-n", pod.namespace, pod.name, "--overwrite", label))


def unfinished_moves(inventory: Inventory, now: float) -> list[Finding]:
    why = "no operator is running" if inventory.operator_runs is False else "no open plan accounts for it"
    findings = []
    for pod in abandoned(inventory, now):
        message = (
            f"it holds a place for a move, but {why}"
            if held_for(pod)
            else f"it is detached for a move, but {why}; if {pod.owner} is gone, delete the pod instead"
        )
        findings.append(
            Finding("unfinished-move", message, cure(pod), namespace=pod.namespace, object=f"Pod/{pod.name}")
        )
    return findings
