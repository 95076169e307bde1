"""Finds a new place for each pod that is to leave one node, by every scheduling rule."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.devices.usage import size_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import Movers, deployment_of, start_up_seconds
from priority_operator.planner.plan import Assignment, Move, Victim
from priority_operator.planner.rules.devices import worth_checking
from priority_operator.planner.rules.fit import Fit, only_room_matters
from priority_operator.planner.search.free_room import best_free_node
from priority_operator.planner.search.scope import MoveTime
from priority_operator.planner.shields.shield import lower_priority
from priority_operator.planner.shields.victim_info import victim_infos

_BELOW_ANY_PRIORITY = -(2**31)

# Takes a replacement and the nodes that it may go to, and gives the moves that would free one for it.
type MakeRoom = Callable[[Pod, Mask], Assignment | None]


class Placed(NamedTuple):
    moves: dict[int, Move]  # by row
    chain: list[Victim]  # the pods on other nodes that move to make room for those
    stuck: int | None = None  # the first row that found no place


def as_newcomer(draft: Draft, pod: Pod) -> Pod:
    """Its replacement, as a pod that yields to every reservation, so that it takes nobody's room."""
    return draft.stand_in(pod, _BELOW_ANY_PRIORITY)


def awaiting_victims(draft: Draft) -> Mask:
    """The nodes on which a victim still runs. A place there and that victim could wait for each other."""
    return draft.per_node(np.fromiter(draft.victims, np.int64)) > 0


def open_nodes(draft: Draft, pod: Pod, starts_first: bool) -> Mask:
    """The other nodes on which a running pod's replacement fits."""
    newcomer = as_newcomer(draft, pod)
    if not worth_checking(draft, newcomer.template):
        return np.zeros(len(draft.nodes), bool)
    with draft.trial():
        if not starts_first:  # it may be in its replacement's way, by a volume or by anti-affinity
            draft.count_as_gone(draft.running.rows[pod.uid])
        fits = Fit(draft, newcomer.template).as_is
    fits[draft.nodes.slots[pod.node]] = False
    return fits


class Places:
    def __init__(
        self, draft: Draft, movers: Movers, priority: int, time: MoveTime, wanted: Mask | None
    ) -> None:
        """Places are held at the preemptor's priority, and keep off the `wanted` nodes if they can."""
        self._wanted = wanted
        self._draft, self._movers, self._priority, self._time = draft, movers, priority, time

    def find(
        self,
        pod: Pod,
        slot: int,
        leaving: list[int],
        moving: set[int],
        off_limits: Mask,
        make_room: MakeRoom,
        may_evict: Mask,
    ) -> Placed:
        """For the `moving` among the rows that leave a node for this pod. The draft is left as it was."""
        draft, running = self._draft, self._draft.running
        # A pod that may not be evicted has no other way to leave, so it gets its place first.
        rows = sorted(
            moving,
            key=lambda row: (
                bool(may_evict[row]),
                -size_of(draft, running.pod(row).template),
                running.pod(row).key,
            ),
        )
        if ends_a_job := [row for row in self._ending_jobs(leaving) if row in moving]:
            return Placed({}, [], ends_a_job[0])
        allowed, found, surged = ~off_limits, Placed({}, []), self._extra_pods()
        allowed[slot] = False
        with draft.trial():
            draft.hold(pod, draft.nodes.name(slot))
            for row in rows:
                if not self._place(row, allowed, make_room, surged, found):
                    return found._replace(stuck=row)
            if exposed := self._exposed(found, set(leaving) - moving):
                return Placed({}, [], exposed[0])
            draft.release(pod)
            # The replacements are bound before the pod is, and may count against its own rules.
            if not only_room_matters(draft, pod.template) and Fit(draft, pod.template).failure(slot, leaving):
                return Placed({}, [], rows[0])
        return found

    def _ending_jobs(self, leaving: list[int]) -> list[int]:
        """A pod whose eviction fails its Job has no replacement."""
        if not self._movers.evicted_first[leaving].any():
            return []
        rows = sorted(leaving, key=lambda row: bool(self._movers.evicted_first[row]))
        return [row for row, each in zip(rows, losses(self._draft).victims(rows), strict=True) if each.job]

    def _exposed(self, found: Placed, plain_victims: set[int]) -> list[int]:
        """The pods that are evicted first, and whose places a plain victim's replacement could take."""
        info, running = victim_infos(self._draft), self._draft.running
        others = {row for row, each in self._draft.victims.items() if not each.move}
        kinds = running.template[list(plain_victims | others)]
        highest = info.own_rank[kinds][info.comes_back[kinds]].max(initial=_BELOW_ANY_PRIORITY)
        return [
            row
            for row, move in found.moves.items()
            if not move.starts_first and highest >= running.pod(row).priority + move.held_against_equals
        ]

    def _extra_pods(self) -> Counter[str]:
        """By Deployment, the replacements that earlier plans have yet to start."""
        victims = self._draft.victims.values()
        return Counter(each.pod.template.lifecycle.workload for each in victims if each.starts_first)

    def _place(
        self, row: int, allowed: Mask, make_room: MakeRoom, surged: Counter[str], found: Placed
    ) -> bool:
        """Adds the row's move to `found`, and holds its place in the draft."""
        draft, old = self._draft, self._draft.running.pod(row)
        starts_first, chain = bool(self._movers.started_first[row]), tuple[Victim, ...]()
        if (fits := open_nodes(draft, old, starts_first) & allowed).any():
            if self._wanted is not None and (fits & ~self._wanted).any():
                fits &= ~self._wanted
            node = draft.nodes.name(best_free_node(draft, as_newcomer(draft, old), fits)[0])
        elif room := make_room(draft.stand_in(old, self._priority), allowed):
            node, chain = room.node, tuple(_serving(each, old) for each in room.victims)
            for each in chain:
                draft.evict(each, self._priority)
            draft.wait(max(each.gone_after for each in chain))
        else:
            return False
        slot = draft.nodes.slots[node]
        free_at = max(
            (due for each, due in draft.leaving.items() if draft.running.node[each] == slot), default=0
        )
        seconds = max(0, free_at - draft.now) + (self._start_up(row, surged) if starts_first else 0)
        if not self._time.allows(seconds, victim_infos(draft).grace[draft.running.template[row]]):
            return False
        draft.hold(draft.stand_in(old, self._priority), node)
        held = bool(chain) or not starts_first or self._needs_its_own_gap(old)
        found.moves[row] = Move(node, starts_first, seconds, held, not (held and self._could_preempt(old)))
        found.chain.extend(chain)
        return True

    def _needs_its_own_gap(self, old: Pod) -> bool:
        """The scheduler picks the emptiest node, so a replacement with one GPU would split a gap of two.

        That matters where gaps are scarce: for extended resources, and where even equals have to move.
        """
        return old.priority >= self._priority or any("/" in resource for resource in old.template.requests)

    def _could_preempt(self, old: Pod) -> bool:
        """Whether the scheduler would find victims for the replacement, were that kept out of its place.

        A place holder of its own class does keep it out for a moment, so then a lower class must do.
        """
        if old.template.never_preempts:
            return False
        draft, template = self._draft, self._draft.stand_in(old, old.priority).template
        rows = np.flatnonzero(lower_priority(draft, template))
        return bool((Fit(draft, template).fits_without(rows) & (draft.per_node(rows) > 0)).any())

    def _start_up(self, row: int, surged: Counter[str]) -> float:
        """Past its Deployment's surge, a replacement waits for the earlier ones."""
        draft, template = self._draft, self._draft.running.pod(row).template
        deployment = deployment_of(draft.cluster, template)
        assert deployment
        rounds = 1 + surged[deployment.workload] // deployment.surge
        surged[deployment.workload] += 1
        return rounds * float(start_up_seconds(draft)[draft.running.template[row]])


def _serving(victim: Victim, pod: Pod) -> Victim:
    assert victim.move
    return replace(victim, move=replace(victim.move, serves=victim.move.serves or pod.uid))
