"""For `release`: puts right the detached pods and place holders that no live operator looks after."""

import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from priority_operator.analysis.checks.unfinished_moves import abandoned, cure, traces_of_moves
from priority_operator.cli.plugin.source import Source
from priority_operator.cli.plugin.terminal import note, progress
from priority_operator.client.api import Api, ApiError
from priority_operator.client.lease import DURATION, POLL_EVERY
from priority_operator.client.moves import reattach
from priority_operator.client.pods import evict, path_of
from priority_operator.model.pods import Pod, read_pod
from priority_operator.model.view import LEASES
from priority_operator.planner.reasons import counted
from priority_operator.policy.cluster import NAME
from priority_operator.policy.place_holders import held_for


def left_over(source: Source) -> list[Pod]:
    """The source has the pods already. A plan's record is older than its moves, so it is read after them."""
    inventory = source.inventory
    if not traces_of_moves(inventory):
        return []
    source.load(optional=[source.cluster.preemptions])
    if inventory.operator_runs and not _lease_is_renewed(source):
        inventory.operator_runs = False
    if inventory.operator_runs is not False and not source.shows([source.cluster.preemptions]):
        return []  # they may all be accounted for
    return abandoned(inventory, source.now)


def _lease_is_renewed(source: Source) -> bool:
    """An operator that was killed a moment ago still holds its Lease."""
    path, deadline = LEASES.path(source.cluster.home, NAME), time.monotonic() + DURATION
    seen = set()
    with progress("Waiting for a sign of the operator"):
        while time.monotonic() < deadline:
            seen.add(source.call(lambda api: api.get(path))["spec"].get("renewTime"))
            if len(seen) > 1:
                return True
            time.sleep(POLL_EVERY)
    return False


def announce(source: Source, pods: list[Pod]) -> Iterator[str]:
    if in_flight := len(traces_of_moves(source.inventory)) - len(pods):
        yield f"The operator looks after {counted(in_flight, 'pod')} of moves that are under way."
    if pods:
        yield "No operator looks after what these moves left, so it will be put right:"
        yield from (f"  {pod.key} {'holds a place' if held_for(pod) else 'is detached'}" for pod in pods)


def put_right(source: Source, pods: list[Pod], tell: Callable[[str], None]) -> bool:
    """Returns whether all of them were."""

    async def each_in_turn(api: Api) -> bool:
        whole = True
        for pod in pods:
            try:
                tell(await _put_right(api, pod))
            except ApiError as error:
                whole = False
                note(f"{pod.key} is left as it is: {error}; to put it right: {cure(pod)}", "error")
        return whole

    return source.call(each_in_turn)


async def _put_right(api: Api, pod: Pod) -> str:
    try:
        # Time has passed since the pods were listed, as at the prompt.
        now = read_pod(await api.send("GET", path_of(pod)))
        if now.uid != pod.uid or now.deadline or not (held_for(now) or now.template.lifecycle.detached):
            return f"{pod.key} has been put right meanwhile."
        if held_for(now):
            await evict(api, now)
            return f"Removed the place holder {pod.key}."
        if await reattach(api, now):
            return f"Gave {pod.key} back to its ReplicaSet."
        return f"Evicted {pod.key}, whose ReplicaSet is gone."
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return f"{pod.key} has gone meanwhile."
