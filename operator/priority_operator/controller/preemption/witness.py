"""Records the preemptions that kube-scheduler makes itself, as far as the cluster shows them.

The scheduler marks its victims and nominates its preemptor, but links neither to the other. A victim is
put down to the higher-priority pod that was nominated for its node nearest in time.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field

from msgspec.structs import replace

from priority_operator.controller.context import Context
from priority_operator.controller.preemption.journal import Journal
from priority_operator.controller.waking import observing
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Pod
from priority_operator.planner.damage import lost_work
from priority_operator.planner.decision import decide
from priority_operator.planner.disruptions import spends_disruption
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan, Refusal, Victim
from priority_operator.policy.record import Preemption
from priority_operator.policy.terms import terms_of

log = logging.getLogger(__name__)

_QUIET = 1.5  # a node's sightings are matched once nothing new has come for this long
_UNMATCHED_KEPT = 30.0
_BINDING_AWAITED = 900.0
_SHADOW_VICTIMS_KEPT = 300.0


@dataclass
class _Sighting:
    at: float
    victim: Victim
    pdbs: list[DisruptionBudget]


@dataclass
class _Nomination:
    at: float
    pod: Pod
    shadow: Plan | None


@dataclass
class _Scene:
    victims: list[_Sighting] = field(default_factory=list)
    nominations: list[_Nomination] = field(default_factory=list)
    last_at: float = 0


class Witness:
    def __init__(self, context: Context, journal: Journal) -> None:
        self._context, self._cluster, self._journal = context, context.cluster, journal
        self._scenes: defaultdict[str, _Scene] = defaultdict(_Scene)
        self._unseen_by_pdb: Counter[str] = Counter()  # victims that a PDB's status does not show yet
        self._shadow_victims: dict[str, float] = {}
        self._open = [each for each in self._cluster.ledger.records.values() if each.spec.by == "Scheduler"]

    async def run(self) -> None:
        with (
            observing(self._pod_changed, self._cluster.pods),
            observing(self._pdb_changed, self._cluster.pdbs),
        ):
            while True:
                now = time.time()
                for node, scene in list(self._scenes.items()):
                    if now - scene.last_at > _QUIET:
                        self._match(node, scene)
                    if now - scene.last_at > _UNMATCHED_KEPT:
                        del self._scenes[node]
                self._open = [
                    record for record in self._open if not record.finished and not self._close(record, now)
                ]
                await asyncio.sleep(0.5)

    def _pdb_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        if old:
            unseen = self._unseen_by_pdb.pop(old.key, 0)
            if new and (left := unseen - max(0, old.status.current_healthy - new.status.current_healthy)) > 0:
                self._unseen_by_pdb[old.key] = left

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (old and new and old.uid == new.uid):
            return
        if new.preempted_by_scheduler and not old.preempted_by_scheduler and new.node:
            self._scene(new.node).victims.append(self._sight(old))
        elif new.nominated not in ("", old.nominated) and _by_preemption(new):
            scene = self._scene(new.nominated)
            try:
                shadow = self._shadow(new, scene)
            except Exception:  # this runs inside the pod watch, which must go on
                log.exception("Cannot make a shadow plan", extra={"pod": new.key})
                shadow = None
            scene.nominations.append(_Nomination(time.time(), new, shadow))

    def _scene(self, node: str) -> _Scene:
        self._scenes[node].last_at = time.time()
        return self._scenes[node]

    def _sight(self, pod: Pod) -> _Sighting:
        now, pdbs, broken = time.time(), self._cluster.pdb_index.over(pod.template), []
        for pdb in pdbs:
            if spends_disruption(pod, pdb):
                self._unseen_by_pdb[pdb.key] += 1
                if self._unseen_by_pdb[pdb.key] > pdb.allowed:
                    broken.append(pdb)
        victim = Victim(
            pod,
            lost_work(self._cluster.node_table, pod, now),
            pdb=next((pdb.key for pdb in broken + pdbs), ""),
            policies=terms_of(self._cluster, pod.template).policies,
            broke_pdb=bool(broken),
        )
        return _Sighting(now, victim, pdbs)

    def _shadow(self, pod: Pod, scene: _Scene) -> Plan | None:
        """What the operator would have done, on the view as it was before the scheduler acted."""
        cluster, now = self._cluster, time.time()
        if not terms_of(cluster, pod.template).observed:
            return None
        since = max((each.at for each in scene.nominations), default=0)
        undone = [each for each in scene.victims if each.at > since]
        # Shadow victims keep running, and must not serve every shadow plan of a burst.
        self._shadow_victims = {
            uid: at for uid, at in self._shadow_victims.items() if at > now - _SHADOW_VICTIMS_KEPT
        }
        with ExitStack() as rewound:
            rewound.enter_context(
                cluster.pods.pretending({each.victim.pod.key: each.victim.pod for each in undone})
            )
            pdbs = {pdb.key: pdb for each in reversed(undone) for pdb in each.pdbs}
            rewound.enter_context(cluster.pdbs.pretending(pdbs))
            decision = decide(Draft(cluster, now, observing=True, denied=self._shadow_victims), pod)
        if isinstance(decision, Refusal):
            return Plan(pod, "", why=decision.describe(with_names=True))
        self._shadow_victims |= {victim.pod.uid: now for victim in decision.victims}
        return decision

    def _match(self, node: str, scene: _Scene) -> None:
        victims: defaultdict[int, list[Victim]] = defaultdict(list)
        for sighting in list(scene.victims):
            gaps = [
                (abs(each.at - sighting.at), index)
                for index, each in enumerate(scene.nominations)
                if each.pod.priority > sighting.victim.pod.priority
            ]
            if gaps:
                victims[min(gaps)[1]].append(sighting.victim)
                scene.victims.remove(sighting)
        for index, its_victims in victims.items():
            self._record(node, scene.nominations[index], its_victims)
        scene.nominations = [each for index, each in enumerate(scene.nominations) if index not in victims]

    def _record(self, node: str, nomination: _Nomination, victims: list[Victim]) -> None:
        plan = Plan(
            nomination.pod, node, tuple(victims), why="kube-scheduler chose this node and these victims."
        )
        record = self._journal.draw_up(plan, victims[0].pod.uid)
        record = replace(record, spec=replace(record.spec, by="Scheduler"))
        self._journal.witnessed(record)
        self._open.append(record)
        if nomination.shadow:
            self._journal.observed(nomination.shadow, shadow_of=record.name)

    def _close(self, record: Preemption, now: float) -> bool:
        pod = self._cluster.current(record.spec.preemptor)
        deleted = [each.uid for each in record.spec.victims]
        if pod and pod.node:
            self._journal.close_bound(record, pod.node, deleted, record.time)
        elif not pod:
            self._journal.close(record, "Withdrawn", "The pod is gone.", deleted, record.time)
        elif pod.nominated != record.spec.node or now - record.time > _BINDING_AWAITED:
            self._journal.close(record, "Failed", "The pod was not bound.", deleted, record.time)
        else:
            return False
        return True


def _by_preemption(pod: Pod) -> bool:
    """Newer schedulers also nominate a pod that they are about to bind."""
    waiting = pod.waiting
    return bool(waiting and waiting.since and not waiting.nominated_by_us and not pod.template.never_preempts)
