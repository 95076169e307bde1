"""For each node pool and resource: what is free, beside the largest pod that fits, now and after moves.

The planner is asked to make room, by moves alone, for a pod that requests that one resource. Its size is
found by bisection. Every size that is reported has a plan; a larger one may be missed.
"""

from collections import deque
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from priority_operator.analysis.audit.capacity import ALL_NODES, pools_of, shown_resources
from priority_operator.model.arrays import Mask
from priority_operator.model.nodes import Node
from priority_operator.model.pods import Pod, read_pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import movable_templates
from priority_operator.planner.moves.search import cheapest_with_moves
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.scope import MoveTime, Scope
from priority_operator.policy.cluster import Cluster

_PRECISION = 32  # the bisection ends within this fraction of the largest node
# A pool's own taints are tolerated. A node with one of these is not there for workloads.
_OUT_OF_SERVICE = (
    "node.kubernetes.io/",
    "node-role.kubernetes.io/control-plane",
    "ToBeDeleted",
    "karpenter.sh/disrupt",
)


class OutOfTime(Exception):
    """Raised by `check_time` to end the searches."""


class Room(msgspec.Struct, rename="camel"):
    """Amounts are in the scheduler's units: thousandths of a CPU, bytes, or a count."""

    pool: str
    resource: str
    priority: int  # of the pod that is supposed
    free: int
    largest_now: int
    largest_after_moves: int
    moves: int = 0  # that this takes
    complete: bool = False  # if not, time ran out, and moves may give more


def free_room(cluster: Cluster, now: float, pool_label: str, check_time: Callable[[], None]) -> list[Room]:
    """The whole cluster first, then each pool if there are several."""
    draft, probe = Draft(cluster, now, observing=True, terminating_stay=True), _probe(cluster)
    rooms, searches, pools = [], deque[Iterator[None]](), pools_of(cluster, pool_label)
    for pool, names in pools[1:] or pools:
        nodes = [cluster.nodes[name] for name in names if _in_service(cluster.nodes[name])]
        for resource in shown_resources({each for node in nodes for each in node.allocatable}):
            sizes = {node.name: size for node in nodes if (size := node.allocatable.get(resource))}
            if not sizes:
                continue
            within = draft.nodes.named(tuple(sizes))
            free = np.maximum(0, draft.free(resource, probe.priority)[within])
            largest = int(free[draft.free("pods", probe.priority)[within] > 0].max(initial=0))
            rooms.append(room := Room(pool, resource, probe.priority, int(free.sum()), largest, largest))
            searches.append(_bisect(draft, probe, room, within, max(sizes.values())))
    draft.check_time = check_time
    try:
        while searches:  # in turns, so that each has an answer when time runs out
            search = searches.popleft()
            if next(search, False) is None:
                searches.append(search)
    except OutOfTime:
        pass
    return [*_of_all_pools(rooms), *rooms] if pools[1:] else rooms


def _in_service(node: Node) -> bool:
    return not node.cordoned and not any(each.key.startswith(_OUT_OF_SERVICE) for each in node.taints)


def _probe(cluster: Cluster) -> Pod:
    """Of the highest managed class. Before any is adopted, of the highest that could be."""
    classes = [each for each in cluster.classes.values() if not each.name.startswith("system-")]
    priority = max(
        (each.value for each in [each for each in classes if each.annotated] or classes), default=1
    )
    spec = {"priority": priority, "preemptionPolicy": "Never", "tolerations": [{"operator": "Exists"}]}
    return read_pod(msgspec.json.encode({"metadata": {"name": "largest"}, "spec": spec}))


def _bisect(draft: Draft, probe: Pod, room: Room, within: Mask, node_size: int) -> Iterator[None]:
    """Improves `room`, and pauses after each search. It begins with a whole node, which often can be had."""
    step = max(1, node_size // _PRECISION)
    size = _upper_bound(draft, room, within)
    too_large = size + 1
    while room.largest_after_moves < size < too_large:
        if not _make_room(draft, probe, room, within, size):
            too_large = size
        yield
        if too_large - room.largest_after_moves <= step:
            break
        size = (room.largest_after_moves + too_large) // 2
    room.complete = True


def _upper_bound(draft: Draft, room: Room, within: Mask) -> int:
    """The most that one node would have free without any of its movable pods."""
    running, free = draft.running, draft.free(room.resource, room.priority)
    rows = np.flatnonzero(running.used & movable_templates(draft, room.priority).either[running.template])
    movable = draft.per_node(rows, draft.templates.requests(room.resource)[running.template[rows]])
    return int(min((free + movable)[within].max(), np.maximum(0, free[draft.nodes.present]).sum()))


def _make_room(draft: Draft, probe: Pod, room: Room, within: Mask, size: int) -> bool:
    pod = replace(probe, template=replace(probe.template, requests={room.resource: size, "pods": 1}))
    fit = Fit(draft, pod.template, within)
    if not (found := cheapest_with_moves(draft, pod, fit, Scope(moves=MoveTime(), within=within), [])):
        return False
    node, victims = found.assignment.node, found.assignment.victims
    freed = sum(each.pod.template.requests.get(room.resource, 0) for each in victims if each.pod.node == node)
    room.largest_after_moves = int(draft.free(room.resource, room.priority)[draft.nodes.slots[node]]) + freed
    room.moves = len(victims)
    return True


def _of_all_pools(rooms: list[Room]) -> Iterator[Room]:
    for resource in shown_resources({each.resource for each in rooms}):
        parts = [each for each in rooms if each.resource == resource]
        yield replace(
            max(parts, key=lambda each: (each.largest_after_moves, -each.moves)),
            pool=ALL_NODES,
            free=sum(each.free for each in parts),
            largest_now=max(each.largest_now for each in parts),
            complete=all(each.complete for each in parts),
        )
