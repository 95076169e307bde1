"""Fills the view from saved `kubectl get` output."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.cli.plugin.files import objects_in, read_bytes
from priority_operator.cli.plugin.options import Failure
from priority_operator.cli.plugin.terminal import note
from priority_operator.model.devices.slices import API as DEVICE_API
from priority_operator.model.store import Json, Store
from priority_operator.model.wire import Wire
from priority_operator.policy.cluster import Cluster

SNAPSHOT_LIMIT = 4 * 2**30  # bytes; enough for 150,000 pods, at up to 25 KB each


class _Typed(Wire, frozen=True):
    kind: str = ""
    api_version: str = ""


class _List(Wire, frozen=True):
    kind: Literal["List"]
    items: list[msgspec.Raw]


def load_snapshot(
    path: str,
    inventory: Inventory,
    needed: Sequence[Store[Any]],
    optional: Sequence[Store[Any]],
    rare: Sequence[Store[Any]],
) -> None:
    """Of the `rare` stores, nothing is said if they stay empty."""
    stores = (*needed, *optional, *rare)
    wanted = {(store.kind.api_version.partition("/")[0], store.kind.name): store for store in stores}
    if not (items := _items(path)):
        raise Failure(f"{path} holds no Kubernetes objects")
    for index, item in enumerate(items, 1):
        try:
            typed = msgspec.json.decode(item, type=_Typed)
            if (store := wanted.get((typed.api_version.partition("/")[0], typed.kind))) is not None:
                inventory.put(store, item)
        except ValueError as error:
            raise Failure(f"{path}: object {index} cannot be read: {error}") from None
    _name_missing_kinds(path, inventory.cluster, [store for store in needed if not store])
    if inventory.cluster.priority_policies and (
        unseen := [each.kind.plural for each in optional if not each]
    ):
        note(f"{path} has no {', '.join(unseen)}, so the operator's own health may go unchecked")


def _items(path: str) -> Sequence[Json]:
    data = read_bytes(path, SNAPSHOT_LIMIT)
    try:
        return msgspec.json.decode(data, type=_List).items  # kubectl's own JSON, undecoded
    except ValueError, RecursionError:
        return [msgspec.json.encode(each) for each in objects_in(path, data)]


def _name_missing_kinds(path: str, cluster: Cluster, empty: list[Store[Any]]) -> None:
    """kubectl prints nothing for a kind with no objects, so only some absences are certainly omissions."""
    pods = {pod.template for pod in cluster.pods.values()}
    certain: list[Store[Any]] = [cluster.pods, cluster.nodes, cluster.classes]
    if cluster.priority_policies or cluster.eviction_policies:
        certain.append(cluster.namespaces)
    if any(pod.claims for pod in pods):
        certain.append(cluster.claims)
    if any(claim.bound for claim in cluster.claims.values()):
        certain.append(cluster.volumes)
    if any(pod.device_claims for pod in pods) or cluster.device_claims:
        certain += [cluster.slices, cluster.device_classes]
    if any(pod.node and pod.template.device_claims for pod in cluster.pods.values()):
        certain.append(cluster.device_claims)
    if missing := [store.kind.plural for store in empty if any(store is each for each in certain)]:
        raise Failure(
            f"{path} has no {', '.join(missing)}, on which the answer depends; add them to `kubectl get`"
        )
    unused = {"storage.k8s.io/v1": not cluster.claims, DEVICE_API: not cluster.slices}
    assumed = [store.kind.plural for store in empty if not unused.get(store.kind.api_version)]
    assumed = [plural for plural in assumed if not plural.startswith("persistent")]
    if assumed:
        note(f"{path} has no {', '.join(assumed)}; the answer assumes that the cluster has none")
