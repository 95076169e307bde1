"""CSI drivers' limits on the volumes attached to one node."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check
from priority_operator.planner.rules.volumes import claims_of
from priority_operator.policy.cluster import Cluster

_NOT_EVICTABLE = -1  # in place of a pod's row, for a volume that is attached with no pod to use it
_MORE_THAN_ANY_LIMIT = 2**31  # volumes


def attach_limits(draft: Draft, template: Template) -> Iterator[Check]:
    for driver, handles in sorted(_volumes(draft.cluster, template).items()):
        yield _limit(draft, template, driver, handles)


def detaching(draft: Draft, driver: str, slot: int) -> int:
    """How many volumes are still attached to a node although no pod there uses them."""
    return sum(rows == [_NOT_EVICTABLE] for rows in _attached(draft, driver)[slot].values())


def _volumes(cluster: Cluster, template: Template) -> dict[str, set[str]]:
    """A pod's volumes by driver. A claim with no volume yet counts as one of its class's driver."""
    found = list(template.disks)
    for claim in claims_of(cluster, template):
        if volume := cluster.volumes.get(claim.spec.volume_name):
            found += filter(None, [volume.attachment])
        elif storage_class := cluster.storage_classes.get(claim.class_name):
            found.append((storage_class.driver, claim.key))
    by_driver: dict[str, set[str]] = {}
    for driver, handle in found:
        by_driver.setdefault(driver, set()).add(handle)
    return by_driver


def _limit(draft: Draft, template: Template, driver: str, wanted: set[str]) -> Check:
    cluster = draft.cluster
    limits = draft.memo(("attach limits", driver), lambda: _limits(draft, driver))
    attached = _attached(draft, driver)
    held: defaultdict[int, set[str]] = defaultdict(set)
    for hold in draft.holds_against(template, lambda other: other.claims):
        held[hold.slot] |= _volumes(cluster, hold.pod.template).get(driver, set())

    excess, relief = draft.nodes.zeros(), np.zeros(len(draft.staying), np.int64)
    for slot, limit in limits.items():
        if limit is None or len(attached[slot]) + len(held[slot]) + len(wanted) <= limit:
            continue
        users = {
            handle: staying
            for handle, rows in attached[slot].items()
            if (staying := [row for row in rows if row == _NOT_EVICTABLE or draft.staying[row]])
        }
        in_use = users.keys() | held[slot]
        if wanted - in_use:
            excess[slot] = len(in_use | wanted) - limit
            for handle, rows in users.items():
                # Evicting one of several pods that share a volume does not detach it.
                if len(rows) == 1 and rows[0] != _NOT_EVICTABLE and handle not in wanted | held[slot]:
                    relief[rows[0]] += 1
    # A pod with too many volumes to list may use up the limit alone, so there is room only once it has gone.
    unlisted = draft.templates.column("too many volumes", lambda each: each.too_many_volumes, intrinsic=True)
    for row in draft.rows_of(unlisted).tolist():
        if limits.get(slot := int(draft.running.node[row])) is not None:
            excess[slot] = max(0, excess[slot]) + _MORE_THAN_ANY_LIMIT
            relief[row] += _MORE_THAN_ANY_LIMIT
    known = cluster.csi_drivers.get(driver)
    if known and known.spec.prevent_pod_scheduling_if_missing:
        excess[np.setdiff1d(np.arange(len(excess)), list(limits))] = relief.sum() + 1
    return Check(Reason.AttachLimit, excess, relief.__getitem__, driver)


def _limits(draft: Draft, driver: str) -> dict[int, int | None]:
    return {
        draft.nodes.slots[name]: each.allocatable.count
        for name, csi_node in draft.cluster.csi_nodes.items()
        for each in csi_node.spec.drivers or ()
        if each.name == driver and name in draft.nodes.slots
    }


def _attached(draft: Draft, driver: str) -> defaultdict[int, dict[str, list[int]]]:
    """Per node and volume, the rows of the pods that use it."""
    return draft.memo(("attached", driver), lambda: _find_attached(draft, driver))


def _find_attached(draft: Draft, driver: str) -> defaultdict[int, dict[str, list[int]]]:
    cluster, running = draft.cluster, draft.running
    attached: defaultdict[int, dict[str, list[int]]] = defaultdict(dict)
    has_volumes = draft.templates.column(
        "has volumes", lambda each: bool(each.claims or each.disks), intrinsic=True
    )
    for row in np.flatnonzero(running.used & has_volumes[running.template]).tolist():
        for handle in _volumes(cluster, running.pod(row).template).get(driver, ()):
            attached[int(running.node[row])].setdefault(handle, []).append(row)
    for each in cluster.attachments.values():
        volume = cluster.volumes.get(each.spec.source.persistent_volume_name)
        slot = draft.nodes.slots.get(each.spec.node_name)
        lingers = each.spec.attacher == driver and not each.metadata.deletion_timestamp
        if lingers and slot is not None and volume and volume.attachment:
            attached[slot].setdefault(volume.attachment[1], [_NOT_EVICTABLE])
    return attached
