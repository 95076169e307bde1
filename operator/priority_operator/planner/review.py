"""The one judgement of whether a plan still stands, on the cluster as it is now."""

from collections.abc import Collection, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from priority_operator.model.pods import Pod
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft, stuck
from priority_operator.planner.eligibility import (
    autoscalers_turn,
    companions_of,
    is_ours,
    override_after,
    unplanned_members,
    waits_for_leader,
    why_not_ours,
    why_not_plan,
)
from priority_operator.planner.gangs.members import (
    is_optional,
    lacks_quorum,
    leader_without_room,
    pending_members,
    short_of_minimum,
)
from priority_operator.planner.gangs.placement import needless_victim
from priority_operator.planner.gangs.totals import companion_without_room, domain_holds_followers
from priority_operator.planner.moves.review import free_places, lost_place, why_not_move
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.reasons import PDB_REASONS, Reason
from priority_operator.planner.rules.attach import detaching
from priority_operator.planner.rules.fit import Fit, looks_beyond_node, minds_other_pods
from priority_operator.planner.rules.node import suitable
from priority_operator.planner.search.rivals import Rivals
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.shared_victims import evicted_by_another_plan
from priority_operator.planner.shields.allowance import budget_left, counts_against, limits_for
from priority_operator.planner.shields.shield import own_shields
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.terms import terms_of


class Verdict(NamedTuple):
    why_withdraw: Reason | None = None
    adapted: Plan | None = None  # a plan with moves can go on like this, and need not start them again
    free_places: Mapping[str, int] = {}  # for each move that has yet to start, as `moves/review.py` counts


def why_withdraw(
    draft: Draft, plan: Plan, remaining: Collection[str] | None = None, closely: Sequence[Assignment] = ()
) -> Reason | None:
    return verdict_on(draft, plan, remaining, closely).why_withdraw


def verdict_on(
    draft: Draft,
    plan: Plan,
    remaining: Collection[str] | None = None,
    closely: Sequence[Assignment] = (),
    started: Container[str] = (),
    reconsider: bool = False,
) -> Verdict:
    """Whether a plan of the draft still stands. The draft is left as it was.

    `remaining` has the UIDs of the victims that are yet to be evicted: all, if it is not given. Of a large
    gang, only the members in `closely` are held to every rule; the others to resources and node rules.
    `started` has the victims whose moves are under way. With `reconsider`, it falls if there is a better one.
    """
    victims = [each for each in plan.victims if remaining is None or each.pod.uid in remaining]
    if evicted_by_another_plan(draft, remaining or ()):
        return Verdict(Reason.RoomAppeared)
    if reconsider and _has_better_way(draft, plan):
        return Verdict(Reason.Reconsidered)
    with draft.trial():
        # The plan counts on its own victims, however late they turn out to leave.
        rows = (draft.running.rows.get(each.pod.uid, -1) for each in plan.victims)
        last = max((draft.leaving_later.get(row, 0) for row in rows), default=0)
        draft.wait(max(plan.max_wait, draft.seconds_until(last)))
        review, members = _Review(draft, plan, victims), closely or plan.assignments
        moves = [each for member in members for each in review.running_victims(member) if each.move]
        if reason := (
            review.of_the_whole()
            or next(filter(None, map(review.of_member, members)), None)
            or why_not_move(draft, plan, moves)
        ):
            return Verdict(reason, plan.without(review.needless) if review.needless and plan.moves else None)
        if lost := lost_place(draft, plan, moves):
            return Verdict(Reason.NoPlace, plan.with_place(*lost) if lost[1] else None)
        unstarted = [each for each in moves if each.pod.uid not in started]
        return Verdict(free_places=free_places(draft, plan, unstarted) if unstarted else {})


def _has_better_way(draft: Draft, plan: Plan) -> bool:
    """For a plan whose victims are slow to stop: whether a new one would do more than wait for them."""
    pod = draft.cluster.current(plan.pod)
    if plan.assignments[1:] or not pod:
        return True  # a gang's search takes too long for a review
    with draft.trial():
        decision = decide_for(draft, pod)
    return isinstance(decision, Plan) and (bool(decision.victims) or decision.node != plan.node)


class _Review:
    def __init__(self, draft: Draft, plan: Plan, victims: list[Victim]) -> None:
        self._draft, self._plan, self._cluster = draft, plan, draft.cluster
        self._rows = draft.still_running(victims)
        # A higher plan may name the same pod, and the draft then has only the first plan's account of it.
        self._victims = {row: each for each in victims for row in draft.still_running((each,))}
        self._pending: dict[str, list[Pod]] = {}  # by node
        self._checked_for_spares: set[str] = set()
        self.needless = ""

    def running_victims(self, member: Assignment) -> list[Victim]:
        rows = self._draft.running.rows
        return [each for each in member.victims if rows.get(each.pod.uid) in self._victims]

    def _not_needed(self, row: int) -> Reason:
        self.needless = self._draft.running.pod(row).uid
        return Reason.VictimNotNeeded

    def of_the_whole(self) -> Reason | None:
        draft, plan = self._draft, self._plan
        for each in plan.assignments:
            pod = self._cluster.current(each.pod)
            if pod is None or pod.deadline:
                return Reason.PodGone
            if not pod.node:
                if each.node not in self._cluster.nodes:
                    return Reason.NodeGone
                self._pending.setdefault(each.node, []).append(pod)
        for row, victim in self._victims.items():
            if not (
                draft.running.rows.get(victim.serves) in self._victims
                or (not victim.serves and victim.pod.node in self._pending)
            ):
                return self._not_needed(row)
        if self._rows and (reason := self._group_cannot_run()):
            return reason
        return (self._overdrawn() if self._rows else None) or (
            self._crowded() if plan.assignments[1:] else None
        )

    def _group_cannot_run(self) -> Reason | None:
        """Holds the plan to the rules by which `demand_of` put its pods together."""
        draft, pod = self._draft, self._cluster.current(self._plan.pod)
        if not (pod and pod.template.lifecycle.group):
            return None
        if left_out := unplanned_members(draft, pod):
            with_room = (pod, *filter(draft.is_planned, pending_members(draft, pod)))
            if not all(map(is_optional, left_out)) or short_of_minimum(draft, pod, with_room) > 0:
                return Reason.GroupChanged
        if lacks_quorum(draft, pod):
            return Reason.GroupIncomplete
        if (leader := leader_without_room(draft, pod)) and all(
            waits_for_leader(draft, each, leader) for each in self._plan.pods
        ):
            return Reason.LeaderFirst
        companions = companions_of(draft, pod, partial(is_ours, self._cluster))
        if companions and companion_without_room(draft, companions, self._plan.priority):
            return Reason.GroupDoesNotFit
        return None

    def _overdrawn(self) -> Reason | None:
        """Whether its victims would take a hard eviction budget past its limit."""
        draft = self._draft
        for limit in limits_for(draft, *{pod.template for pod in self._plan.pods}):
            if limit.hard and budget_left(draft, limit, self._plan.priority) < 0:
                infos = victim_infos(draft)
                if any(counts_against(limit, infos.at(row)) for row in self._rows):
                    return Reason.Budget
        return None

    def _crowded(self) -> Reason | None:
        """A quick look at every member of a gang. One that fails it is reviewed in full, for the reason."""
        draft, free = self._draft, {}
        for node, pods in self._pending.items():
            slot = draft.nodes.slots[node]
            for pod in pods:
                if not suitable(draft.nodes, pod.template.placement)[slot]:
                    return self.of_member(Assignment(pod, node))
                for resource in pod.template.requests:
                    if (resource, pod.priority) not in free:
                        free[resource, pod.priority] = draft.free(resource, pod.priority)
                    if free[resource, pod.priority][slot] < 0:
                        return self.of_member(Assignment(pod, node))
        return None

    def of_member(self, assignment: Assignment) -> Reason | None:
        draft, node = self._draft, assignment.node
        pod = self._cluster.current(assignment.pod)
        assert pod
        if pod.node or (not self._rows and pod.uid in self._cluster.devices.by_user):  # or is being bound
            return None
        if self._rows:
            if refusal := why_not_plan(draft, pod):
                return refusal.reason
            past_pdbs = override_after(draft, (pod,)) is not None
            if not domain_holds_followers(draft, assignment, Scope(breaks_pdbs=past_pdbs)):
                return Reason.GroupDoesNotFit
        elif (reason := why_not_ours(self._cluster, pod)) not in (None, Reason.NotTried):
            return reason
        slot = draft.nodes.slots[node]
        rows = [row for row in self._rows if draft.running.node[row] == slot]
        if rows and len(self._pending[node]) > 1 and node not in self._checked_for_spares:
            self._checked_for_spares.add(node)
            if (row := needless_victim(draft, self._pending[node], slot, rows)) is not None:
                return self._not_needed(row)
        with draft.trial():
            draft.release(pod)
            for row in rows:
                draft.spare(row)
            fit = Fit(draft, pod.template)
            check = fit.failure(slot, rows)
            if check is None:
                chain = [
                    draft.running.rows[each.pod.uid]
                    for each in self.running_victims(assignment)
                    if each.serves
                ]
                return self._reason_to_spare(pod, fit, slot, rows, chain) if rows else None
        gone = (self._cluster.current(victim.pod) for victim in self._plan.victims if victim.pod.node == node)
        if any(each and stuck(each, draft.now) for each in gone):
            return Reason.VictimStuck
        if check.reason is Reason.AttachLimit and check.excess[slot] > detaching(draft, check.detail, slot):
            return Reason.RoomTaken
        return (
            Reason.RoomTaken if check.reason in (Reason.Insufficient, Reason.DevicesInUse) else check.reason
        )

    def _reason_to_spare(
        self, pod: Pod, fit: Fit, slot: int, rows: list[int], chain: list[int]
    ) -> Reason | None:
        """Victims that still run must all be evictable, and each of them needed."""
        draft = self._draft
        if not fit.keeps_enough(slot, rows):
            return Reason.NeededByAffinity
        if reason := self._shielded(pod, fit, {row: self._victims[row] for row in rows + chain}):
            return reason
        if self._room_appeared(pod, fit):
            return Reason.RoomAppeared
        if not self._fits_without_other_plans(pod, slot, rows):
            return Reason.CountsOnAnother
        alone_here = len(self._pending[draft.nodes.name(slot)]) == 1
        for each in reversed(rows) if alone_here else ():  # the dearest victims come last
            if fit.failure(slot, [row for row in rows if row != each]) is None:
                return self._not_needed(each)
        return (
            Reason.Rival if Rivals(draft, pod.template, self._plan.serves_rivals).taker(slot, rows) else None
        )

    def _shielded(self, pod: Pod, fit: Fit, victims: dict[int, Victim]) -> Reason | None:
        draft, infos = self._draft, victim_infos(self._draft)
        if autoscalers_turn(draft, (pod,)) and not all(infos.at(row).placeholder for row in victims):
            return Reason.WaitFor
        breaking = [row for row, each in victims.items() if each.broke_pdb]
        if (
            not infos.ignores_pdbs[draft.running.template[breaking]].all()
            and override_after(draft, (pod,)) is None
        ):
            return Reason.PDB
        for shield in own_shields(draft, pod.template, terms_of(self._cluster, pod.template), fit):
            for row, victim in victims.items():
                past_pdb = victim.broke_pdb and shield.reason in PDB_REASONS
                # A move has a rule of its own about priorities.
                if (
                    shield.rows[row]
                    and not past_pdb
                    and not (victim.move and shield.reason is Reason.WouldReturnHigher)
                ):
                    return shield.reason
        # If a victim's policies have changed, the plan's record would charge the wrong budgets.
        for row, victim in victims.items():
            info = infos.at(row)
            now = info.terms.policies, info.placeholder, info.terms.max_grace
            if now != (victim.policies, victim.placeholder, victim.max_grace):
                return Reason.PolicyChanged
        return None

    def _room_appeared(self, pod: Pod, fit: Fit) -> bool:
        if len(self._plan.assignments) == 1:
            return bool(fit.as_is.any())
        if not any(each.pod.uid == pod.uid and each.victims for each in self._plan.assignments):
            return False  # it only shares the room of another member's victims
        # Room on the gang's own nodes was known to the planner. And where members have rules about other
        # pods, a node may suit one only because the rest are already placed, which proves nothing.
        elsewhere = fit.as_is & ~self._draft.nodes.named(tuple(each.node for each in self._plan.assignments))
        minding = (minds_other_pods(each.pod.template) for each in self._plan.assignments)
        return bool(elsewhere.any()) and not self._draft.templates.repellers and not any(minding)

    def _fits_without_other_plans(self, pod: Pod, slot: int, rows: list[int]) -> bool:
        """Any plan whose victims still run may yet be withdrawn, and the pod must fit then too."""
        draft = self._draft
        node, further = draft.nodes.name(slot), looks_beyond_node(draft, pod.template)
        with draft.trial():
            lifted = False
            for other in draft.plans:
                near = [
                    each
                    for each in other.assignments
                    if further or each.node == node or any(victim.pod.node == node for victim in each.victims)
                ]
                if near and other.pod.uid != self._plan.pod.uid and draft.still_running(other.victims):
                    lifted = True
                    for each in near:
                        for row in draft.still_running(each.victims):
                            draft.spare(row)
                        if each.node == node:
                            draft.release(each.pod)
            return not lifted or Fit(draft, pod.template).failure(slot, rows) is None
