"""The records of shadow plans. A pod gets room in one at most; before that, others may say that it waits."""

from collections.abc import Mapping

from msgspec.structs import replace

from priority_operator.analysis.shadow.episode import PLANNED, Differences, has_shadow_plan
from priority_operator.analysis.shadow.shadow_cluster import ShadowCluster, is_replacement, seat_key
from priority_operator.execution.records import closed, with_evictions, with_records
from priority_operator.model.pods import Pod
from priority_operator.planner.plan import Assignment, Plan, Refusal
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import MovesFirstRecord, Preemption, ShadowRecord

# For one namespace in an episode. A queue of pods that nobody can serve says nothing about adoption, and
# its records would push out those that do.
MOST_HOPELESS = 20


class ShadowRecords:
    def __init__(self, shadow: ShadowCluster, differences: Differences) -> None:
        self._shadow, self._hopeless = shadow, differences.hopeless
        # By the preemptor's UID, the first of the scheduler's records.
        self._theirs = {uid: name for name, uid in reversed(differences.preempted_for.items())}
        self._planned: set[str] = set()

    def planned(self, plan: Plan, with_moves_first: Mapping[str, Assignment]) -> None:
        """Call it before the plan plays out."""
        shadow, now = self._shadow, self._shadow.now
        records = with_records(shadow.view, plan, now, PLANNED)[1]
        for record, each in zip(records, plan.assignments, strict=True):
            self._planned.add(each.pod.uid)
            waited = now - (shadow.seats[seat_key(each.pod)].behind_since or now)
            other = with_moves_first.get(each.pod.uid)
            self._add(record, each.pod, waited + _moving_for(each), _estimate(other, waited))
            if each.victims:
                done = with_evictions(record, [victim.pod.uid for victim in each.victims], now)
                shadow.enforce(closed(done, Reason.Bound, now, each.node))

    def needed_no_victims(self) -> None:
        """For the pods that found free room, if the scheduler preempted for them or they had to wait."""
        for seat in list(self._shadow.seats.values()):
            pod = seat.pod
            if not (pod and pod.node and (seat.refused or pod.uid in self._theirs)) or is_replacement(pod):
                continue
            if pod.uid not in self._planned and not has_shadow_plan(self._shadow.view, pod):
                self.planned(Plan((Assignment(pod, pod.node),), "It fits as things are."), {})

    def left_waiting(self, pod: Pod, refusal: Refusal) -> None:
        shadow, key = self._shadow, seat_key(pod)
        seat, scheduler_waits = shadow.seats[key], self._scheduler_waits(pod)
        if scheduler_waits and not seat.refused and not any(each.shield for each in refusal.obstacles):
            if self._hopeless[pod.namespace] + shadow.changes.hopeless[pod.namespace] >= MOST_HOPELESS:
                shadow.drop(pod)
                return
            shadow.changes.hopeless[pod.namespace] += 1
        behind_since = seat.behind_since or (0 if scheduler_waits else shadow.now)
        if seat.refused and behind_since == seat.behind_since:
            return
        shadow.update(key, seat._replace(refused=True, behind_since=behind_since))
        if not is_replacement(pod):  # which counts as a victim already
            plan = Plan((Assignment(pod, ""),), refusal.describe(with_names=True))
            (record,) = with_records(shadow.view, plan, shadow.now, "waits", scheduler_waits)[1]
            self._add(record, pod, waits_for=refusal.reason.name)

    def _scheduler_waits(self, pod: Pod) -> bool:
        real = self._shadow.real.get(pod.uid)
        return real is not None and not real.placed and pod.uid not in self._theirs

    def _add(
        self,
        record: Preemption,
        pod: Pod,
        delay: float = 0,
        moves_first: MovesFirstRecord | None = None,
        waits_for: str = "",
    ) -> None:
        spec = replace(
            record.spec,
            mode="Observe",
            shadow_of=self._theirs.get(pod.uid, ""),
            shadow=ShadowRecord(round(delay, 1), waits_for, self._scheduler_waits(pod), moves_first),
            for_replacement=is_replacement(pod),
        )
        self._shadow.changes.records.append(replace(record, spec=spec))


def _moving_for(assignment: Assignment) -> float:
    return max((each.move.seconds for each in assignment.victims if each.move), default=0)


def _estimate(assignment: Assignment | None, waited: float) -> MovesFirstRecord | None:
    if not assignment:
        return None
    victims = assignment.victims
    return MovesFirstRecord(
        victim_count=len(victims),
        move_count=sum(each.move is not None for each in victims),
        lost_work=round(sum(each.lost_work for each in victims), 6),
        delay_seconds=round(waited + _moving_for(assignment), 1),
    )
