"""Advances a run: the only place where a plan's state changes.

A step takes in the results of the last actions, looks at the view, and names the next actions. The driver
performs them all and steps again; with none, it steps again at `wake_at` or when the view has news.
"""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from priority_operator.execution.actions import (
    Action,
    Confirm,
    Evict,
    Nominate,
    ReadPdbs,
    Result,
    Review,
    Verify,
    WakeScheduler,
    WriteRecord,
)
from priority_operator.execution.records import with_records
from priority_operator.execution.results import absorb
from priority_operator.execution.run import Phase, Run, VictimState
from priority_operator.model.pods import Pod
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.draft import stuck
from priority_operator.planner.plan import SOON, Assignment, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster

PROOF_AGE_LIMIT = 2.0
REVIEW_AGE_LIMIT = 1.0
# Once the room is free. The scheduler misses some departures, and then retries a pod after five minutes.
BIND_TIMEOUT = 360.0
BIND_TIMEOUT_IF_IT_FITS = 10.0
REVIEW_EVERY = 2.0
_REVIEW_PAUSE = 0.25
_ROUNDS = 6
_VICTIMS_AT_ONCE = 64
_MEMBERS_AT_ONCE = 16


class World(NamedTuple):
    cluster: Cluster
    now: float
    may_act: bool = True  # we hold the Lease, and every watch is open
    its_turn: bool = True  # no earlier plan that shares a node or a PDB is still evicting
    watch_verified_at: float = -inf  # by any run
    bindings: Mapping[str, str] = {}  # seen since the last step; a short pod may be gone again


def step(run: Run, results: list[Result], world: World) -> tuple[Run, list[Action]]:
    run = replace(run, victims=dict(run.victims), awaited=dict(run.awaited), wake_at=inf)
    absorb(run, results, world.cluster, world.now)
    cleared = any(
        isinstance(each.action, Review) and world.now - each.value.at < REVIEW_AGE_LIMIT
        for each in results
        if not each.failure
    )
    return run, _Step(run, world, cleared).actions()


def covering_pdbs(cluster: Cluster, victims: Sequence[Victim]) -> list[str]:
    return sorted({pdb.key for each in victims for pdb in cluster.pdb_index.over(each.pod.template)})


class _Step:
    def __init__(self, run: Run, world: World, cleared: bool) -> None:
        self._run, self._world, self._cluster, self._now = run, world, world.cluster, world.now
        self._cleared = cleared  # by a review, just now
        self._pending: list[tuple[Pod, str]] = []

    def actions(self) -> list[Action]:
        run = self._run
        self._follow_victims()
        self._follow_preemptors()
        if run.ending and not run.evicting:
            return self._end(run.ending)
        if self._now < run.not_before:
            return self._wait(run.not_before)
        if unanswered := run.having(VictimState.Sent):
            names = {each.uid: record.name for record in run.records for each in record.spec.victims}
            return [Confirm(each, names[each.pod.uid]) for each in unanswered]
        if not self._world.may_act:
            return self._wait(self._now + _REVIEW_PAUSE)
        actions = self._hold_room()
        if run.ending:
            return self._end(run.ending)
        if run.phase is Phase.New:
            run.phase = Phase.Evicting if run.records else Phase.Preparing
            actions += self._first_checks()
        if actions or run.awaited:
            return actions or self._wait(run.awaited_until)
        return self._evict() if run.evicting else self._await_binding()

    def _end(self, reason: Reason) -> list[Action]:
        self._run.ending, self._run.phase = reason, Phase.Ended
        return []

    def _wait(self, until: float) -> list[Action]:
        self._run.wake_at = until
        return []

    def _follow_victims(self) -> None:
        run = self._run
        for victim in run.having(VictimState.Planned):
            pod, uid = self._cluster.current(victim.pod), victim.pod.uid
            if not (pod and pod.runs):
                run.victims[uid] = VictimState.Sent if uid in run.doubted else VictimState.Gone
                run.doubted -= {uid}

    def _follow_preemptors(self) -> None:
        run, bound = self._run, {**self._run.bound, **self._world.bindings}
        for each in run.plan.assignments:
            if each.pod.uid not in bound:
                pod = self._cluster.current(each.pod)
                if pod and pod.node:
                    bound[pod.uid] = pod.node
                elif pod and pod.queued:
                    self._pending.append((pod, each.node))
                else:
                    run.ending = run.ending or Reason.PodGone
        run.bound = bound
        if len(bound) == len(run.plan.assignments):
            run.ending = Reason.Bound

    def _hold_room(self) -> list[Action]:
        """A nomination counts once the watch has shown it, which also proves the view of pods current."""
        run = self._run
        if run.awaited:
            owed = {pod.uid: pod for pod, _ in self._pending if pod.uid in run.awaited}
            if all(pod.waiting and pod.waiting.version >= run.awaited[uid] for uid, pod in owed.items()):
                run.watch_verified_at = max(run.watch_verified_at, run.nominated_at if owed else -inf)
            elif self._now < run.awaited_until:
                return []
            elif run.evicting or not run.victims:
                run.ending = Reason.StaleView
            run.awaited = {}
        if any(pod.waiting and pod.nominated and not pod.waiting.nominated_by_us for pod, _ in self._pending):
            run.ending = Reason.NominatedElsewhere
        unheld = [
            (pod, node)
            for pod, node in self._pending
            if pod.nominated != node
            # Left to itself, the scheduler may keep choosing a device that is held for another pod.
            and (pod.nominated or not run.plan.fits_now or uses_devices(self._cluster, pod.template))
        ]
        if run.ending or not unheld:
            return []
        run.nominations += 1
        if run.phase is Phase.Binding:
            # Some schedulers clear it at each attempt. The room is made, so it is held as well as may be.
            run.not_before = self._now + _REVIEW_PAUSE
            if self._now - run.reviewed_at > 2 * REVIEW_EVERY:
                return []
        elif run.nominations > _ROUNDS:
            run.ending = Reason.NominationCleared
        return [Nominate(pod, node) for pod, node in unheld]

    def _first_checks(self) -> list[Action]:
        run = self._run
        victims = run.having(VictimState.Planned)
        dry_runs = [Evict(each, dry_run=True) for each in victims if run.dry_run and not each.broke_pdb]
        return [Verify(run.plan.assignments), *dry_runs] if victims else []

    def _evict(self) -> list[Action]:
        run, plan = self._run, self._run.plan
        if not self._world.its_turn:
            return self._wait(self._now + REVIEW_EVERY)
        remaining = run.having(VictimState.Planned)
        uids = frozenset(each.pod.uid for each in remaining)
        large = len(plan.assignments) > _MEMBERS_AT_ONCE
        if large and run.records and run.reviewed < len(plan.assignments):
            return [Review(plan, uids, self._next_to_review())]
        members, victims = self._next_victims(uids)
        pods_current = self._is_recent(
            max(run.pods_verified_at, run.watch_verified_at, self._world.watch_verified_at)
        )
        if not (pods_current and self._is_recent(run.rules_verified_at)):
            run.verifications += 1
            if run.verifications > _ROUNDS:
                return self._end(Reason.StaleView)
            return [Verify(members, with_pods=not pods_current)]
        if not run.pdbs_verified and (keys := covering_pdbs(self._cluster, remaining)):
            return [ReadPdbs(tuple(keys))]
        if not run.records:
            run.plan, run.records = with_records(self._cluster, plan, self._now)
            run.phase = Phase.Evicting
            return list(map(WriteRecord, run.records))
        if not self._cleared or (large and run.reviewed_closely != members):
            run.reviewed_closely = members
            return [Review(plan, uids, members if large else plan.assignments)]
        for each in victims:
            run.victims[each.pod.uid] = VictimState.Sent
        run.sent |= {each.pod.uid for each in victims}
        return list(map(Evict, victims))

    def _is_recent(self, moment: float) -> bool:
        return 0 <= self._now - moment < PROOF_AGE_LIMIT

    def _next_victims(self, remaining: frozenset[str]) -> tuple[tuple[Assignment, ...], list[Victim]]:
        """Evictions under one PDB would collide on its status, so they take turns. Deletions come last."""
        parts = [
            (part, each)
            for part in self._run.plan.assignments
            for each in part.victims
            if each.pod.uid in remaining
        ]
        members: dict[str, Assignment] = {}
        victims: list[Victim] = []
        busy: set[str] = set()
        for part, victim in [each for each in parts if not each[1].broke_pdb][
            : 4 * _VICTIMS_AT_ONCE
        ] or parts:
            keys = covering_pdbs(self._cluster, (victim,))
            if busy.isdisjoint(keys) and (part.pod.uid in members or len(members) < _MEMBERS_AT_ONCE):
                busy.update(keys)
                members[part.pod.uid] = part
                victims.append(victim)
                if len(victims) == _VICTIMS_AT_ONCE:
                    break
        return tuple(members.values()), victims

    def _next_to_review(self) -> tuple[Assignment, ...]:
        run, parts = self._run, self._run.plan.assignments
        start = run.reviewed % (-(-len(parts) // _MEMBERS_AT_ONCE) * _MEMBERS_AT_ONCE)
        run.reviewed += _MEMBERS_AT_ONCE
        return parts[start : start + _MEMBERS_AT_ONCE]

    def _await_binding(self) -> list[Action]:
        run, plan, now = self._run, self._run.plan, self._now
        if run.phase is not Phase.Binding:
            run.phase, run.free_since, run.reviewed_at = Phase.Binding, now, now
            return self._wait(now + REVIEW_EVERY)
        nodes = {node for _, node in self._pending}
        leaving = [
            pod
            for pod in self._cluster.running.terminating.values()
            if pod.node in nodes and not stuck(pod, now) and pod.deadline <= now + plan.patience + SOON
        ]
        if leaving:
            run.free_since = now
        if now - run.free_since > (BIND_TIMEOUT_IF_IT_FITS if plan.fits_now else BIND_TIMEOUT):
            return self._end(Reason.NotBound)
        if not run.victims and plan.patience > SOON and now - run.started > SOON:
            return self._end(Reason.Reconsidered)  # there may be a faster way by now
        if self._cleared:
            return self._wait(now + REVIEW_EVERY)
        if now < run.reviewed_at + _REVIEW_PAUSE:
            return self._wait(run.reviewed_at + _REVIEW_PAUSE)
        return [Review(plan, frozenset(), self._next_to_review()), *self._wake_scheduler(leaving)]

    def _wake_scheduler(self, leaving: list[Pod]) -> list[Action]:
        """For a pod whose devices are free, but which is not bound."""
        run = self._run
        busy = {pod.node for pod in leaving if pod.uid in run.victims or not run.victims}
        if not any(
            node not in busy and uses_devices(self._cluster, pod.template) for pod, node in self._pending
        ):
            return []
        return [WakeScheduler()]
