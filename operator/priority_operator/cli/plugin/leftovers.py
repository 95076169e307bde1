"""For `release`: puts right the detached pods and place holders that no live operator looks after."""

import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from priority_operator.analysis.checks.unfinished_moves import abandoned, cure, plan_moving, traces_of_moves
from priority_operator.cli.plugin.source import Source
from priority_operator.cli.plugin.terminal import note, progress
from priority_operator.client.api import Api, ApiError
from priority_operator.client.lease import DURATION, POLL_EVERY
from priority_operator.client.moves import reattach
from priority_operator.client.pods import evict, path_of
from priority_operator.model.pods import Pod, read_pod
from priority_operator.model.view import LEASES
from priority_operator.policy.cluster import NAME
from priority_operator.policy.place_holders import held_for

_FINISHED_WITHIN = 150.0  # seconds; most moves are given 2 minutes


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


def announce(pods: list[Pod]) -> Iterator[str]:
    if pods:
        yield "No operator looks after what these moves left, so it will be put right:"
        yield from map(_listed, pods)


def _listed(pod: Pod) -> str:
    return f"  {pod.key} {'holds a place' if held_for(pod) else 'is detached'}"


def await_the_operator(source: Source, class_name: str, left: list[Pod]) -> Iterator[str]:
    """It finishes its moves for a class that is released. Names what it still looks after then."""

    def is_for_the_class(pod: Pod) -> bool:
        plan = plan_moving(source.cluster, held_for(pod) or pod.uid)
        return plan is not None and plan[0].spec.preemptor.priority_class_name == class_name

    async def remaining(api: Api) -> list[Pod]:
        return [pod for pod in pods if await _is_still_there(api, pod)]

    pods = [each for each in traces_of_moves(source.inventory) if each not in left]
    deadline = time.monotonic() + _FINISHED_WITHIN
    with progress("Waiting for the operator to finish its moves"):
        while (
            pods
            and any(map(is_for_the_class, pods := source.call(remaining)))
            and time.monotonic() < deadline
        ):
            time.sleep(POLL_EVERY)
    if pods:
        yield "The operator still looks after these. If you remove it meanwhile, run this command again:"
        yield from map(_listed, pods)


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
    if not await _is_still_there(api, pod):  # time has passed, as at the prompt
        return f"{pod.key} has been put right meanwhile."
    if held_for(pod):
        await evict(api, pod)
        return f"Removed the place holder {pod.key}."
    if await reattach(api, pod):
        return f"Gave {pod.key} back to its ReplicaSet."
    return f"Removed {pod.key}, whose ReplicaSet is gone."


async def _is_still_there(api: Api, pod: Pod) -> bool:
    """Whether it is still detached, or still holds a place."""
    try:
        now = read_pod(await api.send("GET", path_of(pod)))
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return now.uid == pod.uid and not now.deadline and bool(held_for(now) or now.template.lifecycle.detached)
