"""What the operator's Lease says: whether it runs, where, and for which schedulers."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import field

from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.model.wire import Meta, Named, Wire
from priority_operator.policy.cluster import NAME, SCHEDULER_NAMES_ANNOTATION

_STALE_AFTER = 60  # seconds without a renewal; it allows for a failover, and for clocks that differ
_SYSTEM_NAMESPACES = ("kube-node-lease", "kube-system")


class _Annotations(Wire, frozen=True):
    scheduler_names: str = field(name=SCHEDULER_NAMES_ANNOTATION, default="")


class _Meta(Meta, frozen=True):
    annotations: _Annotations = _Annotations()


class _Spec(Wire, frozen=True):
    holder_identity: str | None = None
    renew_time: datetime | None = None


class Lease(Named, frozen=True):
    metadata: _Meta = _Meta()
    spec: _Spec = _Spec()

    @property
    def renewed(self) -> float:
        return self.spec.renew_time.timestamp() if self.spec.renew_time else 0


def operators_lease(leases: Iterable[Lease], home: str) -> Lease:
    """Any tenant can make a Lease of that name. `home` is where the webhooks lead, if that can be seen."""
    named = [each for each in leases if each.name == NAME and home in ("", each.metadata.namespace)]
    return max(named, key=lambda each: (each.metadata.namespace == NAME, each.renewed), default=Lease())


def snapshot_time(leases: Iterable[Lease], operators: Lease) -> float:
    """Kubelets and the control plane renew their Leases every few seconds."""
    trusted = [each for each in leases if each.metadata.namespace in _SYSTEM_NAMESPACES]
    return max(each.renewed for each in (operators, *trusted))


def note_operator(inventory: Inventory, lease: Lease, now: float) -> None:
    inventory.operator_runs = bool(lease.spec.holder_identity) and now - lease.renewed < _STALE_AFTER
    cluster = inventory.cluster
    # Which of these the view counts as Pending, or as place holders, follows from what is set below.
    waiting = [each for each in cluster.pods.values() if each.waiting]
    for pod in waiting:
        cluster.pods.drop(pod.key)
    cluster.home = lease.metadata.namespace or NAME
    if names := lease.metadata.annotations.scheduler_names:
        cluster.scheduler_names = tuple(names.split(","))
    for pod in waiting:
        cluster.pods.put(pod)
