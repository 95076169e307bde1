"""Claims that wait for their first consumer: each needs a spare volume or a provisioner on the node."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Template
from priority_operator.model.storage import Claim, Volume
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check
from priority_operator.planner.rules.volumes import claims_of, reachable, waits_for_consumer


def unbound_claims(draft: Draft, template: Template) -> Iterator[Check]:
    claims = _unbound(draft, template)
    if not claims:
        return
    # A volume serves one claim. For each, the nodes where a claim that was handled before takes it.
    taken: defaultdict[str, Mask] = defaultdict(lambda: np.zeros(len(draft.nodes), bool))
    promised: dict[str, Mask] = {}  # claims of pods that our plans have placed, and their node
    for hold in draft.holds_against(template, lambda other: other.claims):
        if hold.ours:
            there = draft.nodes.named((draft.nodes.name(hold.slot),))
            for claim in _unbound(draft, hold.pod.template):
                promised[claim.key] = there
                for volume in _candidates(draft, claim):
                    if (reachable(draft.nodes, volume) & there & ~taken[volume.name]).any():
                        taken[volume.name][:] = True
                        break
    for claim in claims:
        served = promised[claim.key] if claim.key in promised else _served(draft, claim, taken)
        yield Check(Reason.VolumeTopology, ~served, detail=claim.name)


def _unbound(draft: Draft, template: Template) -> list[Claim]:
    claims = [
        claim for claim in claims_of(draft.cluster, template) if waits_for_consumer(draft.cluster, claim)
    ]
    return sorted(claims, key=lambda claim: claim.size)


def _served(draft: Draft, claim: Claim, taken: dict[str, Mask]) -> Mask:
    if chosen := claim.metadata.annotations.selected_node:
        return _provisionable(draft, claim) & draft.nodes.named((chosen,))
    matched = np.zeros(len(draft.nodes), bool)
    for volume in _candidates(draft, claim):
        takes = reachable(draft.nodes, volume) & ~taken[volume.name] & ~matched
        taken[volume.name] |= takes
        matched |= takes
    return matched | _provisionable(draft, claim)


def _candidates(draft: Draft, claim: Claim) -> list[Volume]:
    """Existing volumes that would do, smallest first. One reserved for the claim rules out the rest."""
    wanted = claim.spec
    fitting = [
        volume
        for volume in draft.memo("unbound volumes", lambda: _unbound_volumes(draft))
        if volume.class_name == claim.class_name
        and volume.size >= claim.size
        and volume.spec.volume_mode == wanted.volume_mode
        and volume.spec.volume_attributes_class_name == wanted.volume_attributes_class_name
    ]
    return [volume for volume in fitting if volume.reserved_for == claim.key][:1] or [
        volume
        for volume in fitting
        if not volume.reserved_for
        and volume.status.phase == "Available"
        and wanted.selector.matches(volume.metadata.labels)
        and set(wanted.access_modes) <= set(volume.spec.access_modes)
    ]


def _unbound_volumes(draft: Draft) -> list[Volume]:
    volumes = [
        volume
        for volume in draft.cluster.volumes.values()
        if volume.status.phase not in ("Bound", "Released", "Failed")
        and not volume.metadata.deletion_timestamp
    ]
    return sorted(volumes, key=lambda volume: (volume.size, volume.name))


def _provisionable(draft: Draft, claim: Claim) -> Mask:
    cluster, nodes = draft.cluster, draft.nodes
    storage_class = cluster.storage_classes[claim.class_name]
    nowhere = np.zeros(len(nodes), bool)
    if storage_class.provisioner in ("", "kubernetes.io/no-provisioner"):
        return nowhere
    allowed = nowhere if storage_class.allowed_topologies else nodes.present
    for term in storage_class.allowed_topologies:
        if term.match_label_expressions:
            allowed = allowed | nodes.matching(term.match_label_expressions)
    driver = cluster.csi_drivers.get(storage_class.provisioner)
    if not (driver and driver.spec.storage_capacity):
        return allowed
    roomy = nowhere
    for each in cluster.capacities.values():
        if (
            each.storage_class_name == claim.class_name
            and each.node_topology
            and each.largest_volume >= claim.size
        ):
            roomy = roomy | nodes.matching(each.node_topology.requirements)
    return allowed & roomy
