"""Records the preemptions that kube-scheduler makes itself, as far as the cluster shows them.

The scheduler marks its victims and nominates its preemptor, but links neither to the other. A victim is
put down to the higher-priority pod that was nominated for its node nearest in time.
"""

import asyncio
import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from priority_operator.analysis.shadow.episode import taken_by_scheduler
from priority_operator.controller.context import Context
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.reporting.shadow_plans import ShadowPlans
from priority_operator.controller.waking import observing
from priority_operator.execution.records import closed, with_evictions, with_records
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.record import Preemption

log = logging.getLogger(__name__)

# All in seconds.
_MATCH_AFTER = 1.5  # of quiet on a node: the scheduler marks victims and nominates in either order
_MATCH_AT_LAST = 4 * _MATCH_AFTER  # on a node that never goes quiet
_CHECK_EVERY = _MATCH_AFTER / 3
_UNMATCHED_KEPT = 30.0  # the scheduler's writes are rate-limited, and lag this much in a burst
_BINDING_AWAITED = 900.0  # before a record is closed although its pod still waits


@dataclass(eq=False)
class _Nomination:
    at: float
    pod: Pod


@dataclass(eq=False)
class _Deletion:
    at: float
    victim: Victim
    nominees: list[Pod]  # the scheduler preempts again for these without a new nomination


@dataclass
class _NodeHistory:
    deletions: list[_Deletion] = field(default_factory=list)
    nominations: list[_Nomination] = field(default_factory=list)


class SchedulerWatch:
    def __init__(self, context: Context, recorder: Recorder, shadows: ShadowPlans) -> None:
        self._cluster, self._recorder, self._shadows = context.cluster, recorder, shadows
        self._nodes: defaultdict[str, _NodeHistory] = defaultdict(_NodeHistory)
        self._pdbs = PdbCount(self._cluster.pdbs)
        self._open = [each for each in self._cluster.ledger.records.values() if each.spec.by == "Scheduler"]

    async def run(self) -> None:
        with (
            observing(self._pod_changed, self._cluster.pods),
            observing(self._pdbs.follow, self._cluster.pdbs),
        ):
            while True:
                now = time.time()
                for node, history in list(self._nodes.items()):
                    self._match(node, history, now)
                    if not history.deletions and not history.nominations:
                        del self._nodes[node]
                self._open = [each for each in self._open if not each.finished and not self._close(each, now)]
                await asyncio.sleep(_CHECK_EVERY)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (old and new and old.uid == new.uid):
            return
        try:
            if taken_by_scheduler(old, new):
                self._nodes[new.node].deletions.append(self._deletion(old))
            elif new.nominated not in ("", old.nominated) and _by_preemption(new):
                self._nodes[new.nominated].nominations.append(_Nomination(time.time(), new))
        except Exception:  # this runs inside the pod watch, which must go on
            log.exception("Cannot follow the scheduler's preemption", extra={"pod": new.key})

    def _deletion(self, pod: Pod) -> _Deletion:
        cluster, now = self._cluster, time.time()
        row = cluster.running.rows[pod.uid]
        histories = self._nodes.values() if pod.template.lifecycle.units else ()
        earlier = [each.victim for history in histories for each in history.deletions]
        draft = Draft(cluster, now)
        for each in earlier:  # marked, but perhaps not yet terminating
            draft.evict(each, each.pod.priority)
        (victim,), info = losses(draft).victims([row]), victim_infos(draft).at(row)
        if victim.job and any(
            (each.pod.namespace, each.job) == (pod.namespace, victim.job) for each in earlier
        ):
            victim = replace(victim, lost_work=0, fails_job=False)  # an earlier victim bears the job's loss
        broken = self._pdbs.take(pod, info.pdbs)
        victim = replace(
            victim,
            pod=pod,
            pdb=next(iter((*broken, *info.pdbs)), ""),
            policies=info.terms.policies,
            broke_pdb=bool(broken),
            placeholder=info.placeholder,
        )
        nominees = [
            each for each in cluster.nominated.values() if each.nominated == pod.node and _by_preemption(each)
        ]
        return _Deletion(now, victim, nominees)

    def _match(self, node: str, history: _NodeHistory, now: float) -> None:
        """Waits for a lull, so that one preemption's victims stay together, but not for long."""
        moments = [each.at for each in history.deletions] + [each.at for each in history.nominations]
        if now - max(moments) < _MATCH_AFTER and now - min(moments) < _MATCH_AT_LAST:
            return
        victims: dict[str, tuple[_Nomination, list[Victim]]] = {}
        for deletion in [each for each in history.deletions if now - each.at >= _MATCH_AFTER]:
            candidates = [(abs(each.at - deletion.at), each) for each in history.nominations]
            candidates += [(_MATCH_AFTER, _Nomination(deletion.at, each)) for each in deletion.nominees]
            candidates = [each for each in candidates if each[1].pod.priority > deletion.victim.pod.priority]
            if candidates:
                nomination = min(candidates, key=lambda each: each[0])[1]
                victims.setdefault(nomination.pod.uid, (nomination, []))[1].append(deletion.victim)
            if candidates or now - deletion.at > _UNMATCHED_KEPT:
                history.deletions.remove(deletion)
        for nomination, its_victims in victims.values():
            self._record(node, nomination, its_victims, now)
        history.nominations = [each for each in history.nominations if now - each.at < _UNMATCHED_KEPT]

    def _record(self, node: str, nomination: _Nomination, victims: list[Victim], now: float) -> None:
        plan = Plan(
            (Assignment(nomination.pod, node, tuple(victims)),),
            "kube-scheduler chose this node and these victims.",
        )
        (record,) = with_records(self._cluster, plan, now, victims[0].pod.uid)[1]
        for_replacement = self._shadows.replaces_a_victim(nomination.pod)
        record = replace(record, spec=replace(record.spec, by="Scheduler", for_replacement=for_replacement))
        record = with_evictions(record, [each.pod.uid for each in victims], now)
        self._recorder.preempted_by_scheduler(record)
        self._open.append(record)
        self._shadows.scheduler_preempted(record)

    def _close(self, record: Preemption, now: float) -> bool:
        pod = self._cluster.current(record.spec.preemptor)
        # A pod that loses this node may yet get another, as is common in a burst.
        if pod and pod.waiting and now - record.time < _BINDING_AWAITED:
            return False
        reason = Reason.PodGone if not pod else Reason.Bound if pod.node else Reason.RoomTaken
        record = with_evictions(record, [each.uid for each in record.spec.victims], record.time)
        self._recorder.close(closed(record, reason, now, pod.node if pod else ""))
        return True


def _by_preemption(pod: Pod) -> bool:
    """Newer schedulers also nominate a pod that they are about to bind."""
    waiting = pod.waiting
    return bool(waiting and waiting.since and not waiting.nominated_by_us and not pod.template.never_preempts)
