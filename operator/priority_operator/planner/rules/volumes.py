"""Whether a pod's claims can be used at all, and from which nodes."""

from collections.abc import Iterator

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import Template
from priority_operator.model.selectors import NodeSelector, NodeTerm, Requirement
from priority_operator.model.storage import Claim, Volume
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, by_template
from priority_operator.policy.cluster import Cluster

_CURRENT_ZONE_LABELS = {
    f"{prefix}.kubernetes.io/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("failure-domain.beta", "topology")
    for level in ("zone", "region")
}


def claims_of(cluster: Cluster, template: Template) -> list[Claim]:
    found = (cluster.claims.get(f"{template.namespace}/{name}") for name in dict.fromkeys(template.claims))
    return [claim for claim in found if claim]


def waits_for_consumer(cluster: Cluster, claim: Claim) -> bool:
    storage_class = cluster.storage_classes.get(claim.class_name)
    late = storage_class is not None and storage_class.volume_binding_mode == "WaitForFirstConsumer"
    return late and not claim.spec.volume_name


def usable_claims(draft: Draft, template: Template) -> Iterator[Check]:
    cluster = draft.cluster
    for name in template.claims:
        claim = cluster.claims.get(f"{template.namespace}/{name}")
        alive = claim and not claim.metadata.deletion_timestamp and claim.status.phase != "Lost"
        has_volume = claim and claim.bound and claim.spec.volume_name in cluster.volumes
        if not (claim and alive and (has_volume or waits_for_consumer(cluster, claim))):
            yield Check(Reason.ClaimNotUsable, draft.nodes.present, detail=name)


def bound_volumes(draft: Draft, template: Template) -> Iterator[Check]:
    for claim in claims_of(draft.cluster, template):
        if volume := draft.cluster.volumes.get(claim.spec.volume_name):
            allowed = reachable(draft.nodes, volume) & _in_zone(draft.nodes, volume)
            yield Check(Reason.VolumeTopology, ~allowed, detail=claim.name)


def reachable(nodes: NodeTable, volume: Volume) -> Mask:
    required = volume.spec.node_affinity.required
    if required is None:
        return nodes.present
    # The scheduler tests a volume's terms on a node's labels alone; a term on fields then always passes.
    terms = [each for each in required.node_selector_terms if each.match_expressions or each.match_fields]
    if not all(term.match_expressions for term in terms):
        return nodes.present
    by_labels = NodeSelector(tuple(NodeTerm(term.match_expressions) for term in terms))
    return nodes.memo(by_labels, lambda: nodes.selected(by_labels))


def _in_zone(nodes: NodeTable, volume: Volume) -> Mask:
    allowed = nodes.present
    for label, current in _CURRENT_ZONE_LABELS.items():
        zones = tuple(zone.strip() for zone in volume.metadata.labels.get(label, "").split("__"))
        if all(zones):
            under_old_name = nodes.matching((Requirement(label, "In", zones),))
            under_new_name = nodes.matching(
                (Requirement(label, "DoesNotExist"), Requirement(current, "In", zones))
            )
            allowed = allowed & (under_old_name | under_new_name)
    zoneless: Mask = np.logical_and.reduce([nodes.domains(label) == 0 for label in _CURRENT_ZONE_LABELS])
    return allowed | zoneless


def exclusive_claims(draft: Draft, template: Template) -> Iterator[Check]:
    for claim in claims_of(draft.cluster, template):
        if "ReadWriteOncePod" in claim.spec.access_modes:
            yield _exclusive(draft, template, claim.name)


def _exclusive(draft: Draft, template: Template, claim: str) -> Check:
    def uses(other: Template) -> bool:
        return other.namespace == template.namespace and claim in other.claims

    users = draft.templates.column(
        ("claim", template.namespace, claim), uses, namespaces=(template.namespace,), intrinsic=True
    )
    excess = draft.nodes.zeros() + len(draft.rows_of(users))
    for hold in draft.holds_against(template, uses):
        excess[slice(None) if hold.ours else hold.slot] += 1
    return Check(Reason.ClaimInUse, excess, by_template(draft, users), claim)
