"""One run: pods are displaced, replaced and placed until nothing more can happen, on a virtual clock."""

import heapq
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count

from msgspec.structs import replace

from priority_operator.analysis.inputs.inventory import WorkloadId
from priority_operator.analysis.simulation.baseline import Baseline, Origin, replacement_doubt, watched_by
from priority_operator.analysis.simulation.moves import Moves
from priority_operator.analysis.simulation.pdb_status import shifted
from priority_operator.analysis.simulation.placer import ExactPlacer, Placed, Placer, Stuck
from priority_operator.analysis.simulation.quota_usage import QuotaUsage
from priority_operator.analysis.simulation.replica import Fate, Replica
from priority_operator.analysis.simulation.variation import (
    CONTROLLER_ACTS_EARLY,
    JOB_FAILS_AT_ONCE,
    OLD_POD_STOPS_LATE,
    SCHEDULER_ACTS_EARLY,
    Variation,
)
from priority_operator.execution.moves import FAILED_MOVE_LASTS
from priority_operator.model.deployments import Deployment
from priority_operator.model.jobs import UNLIMITED, Job
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Pod, Template, Waiting
from priority_operator.planner.draft import stuck
from priority_operator.planner.moves.instead import MOST_ADDED_WAIT
from priority_operator.planner.plan import SOON, Plan, Victim
from priority_operator.planner.reasons import Reason

_NOTICEABLE = 5.0  # seconds; a shorter wait is not reported as a delay
_RETRIED_EARLY = 50  # with more Pending pods than this, retrying them between placements takes too long
_INSTANT = 0.001  # seconds, by which the clock passes a deadline
_uids = count()


class SimulationRun:
    def __init__(self, baseline: Baseline, placer: Placer, variation: Variation) -> None:
        self.baseline, self.variation, self.placer = baseline, variation, placer
        self.replicas: dict[str, Replica] = {}
        self.controllers: list[Callable[[], bool]] = []  # each takes a step, and says whether it did
        self.refused: dict[WorkloadId, tuple[int, str]] = {}  # with the priority, and why
        self.gained: Counter[WorkloadId] = Counter()  # running pods
        self.resized: Counter[WorkloadId] = Counter()  # wanted pods
        self._queue: list[tuple[tuple[float, ...], int, Replica]] = []
        self._stranded: list[Replica] = []
        self._arrivals = count()
        self.quotas = QuotaUsage(baseline)
        self._pdbs: dict[str, DisruptionBudget] = {}
        self._jobs: dict[str, Job] = {}
        self.lost_nodes: set[str] = set()
        self.watched: set[str] = set()  # as `Baseline.watched_namespaces`, for new pods
        self._slow_events: list[Callable[[], None]] = []  # they come once all queued pods have been tried
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        for pod in baseline.cluster.running.terminating.values():
            if not stuck(pod, placer.now):
                self._at(pod.deadline, partial(placer.put, "Pod", pod.key, None))
        for pod in baseline.left_by_moves:
            placer.put("Pod", pod.key, None)
        self._moves_end = 0.0  # when the last old pod of the moves so far has stopped
        self._choices: list[tuple[int, int]] = []  # for each placement, with its priority
        self._worth_retrying = self._waits_for_more_than_room = False
        self._run_timers(placer.now + SOON)

    def always_ends_alike(self, floor: float = -math.inf) -> bool:
        """Whether each pod from this priority up had more nodes to choose from than other pods could fill."""
        placed = (choices >= len(self._choices) for priority, choices in self._choices if priority >= floor)
        return all(placed) and all(each.fate.priority < floor for each in self._stranded)

    def replica_of(self, pod: Pod) -> Replica:
        if not (replica := self.replicas.get(pod.key)):
            replica = self._new_replica(pod, self.baseline.origin(pod))
            replica.pod, replica.fate.origin = pod, pod.node
            replica.fate.outcome, replica.pending_anyway = "" if pod.node else "Pending", not pod.node
        return replica

    def replicas_of(self, workload: WorkloadId) -> list[Replica]:
        for pod in self.baseline.pods_of[workload]:
            self.replica_of(pod)
        return [each for each in self.replicas.values() if each.wanted and each.origin.workload == workload]

    def adopt_pending(self) -> None:
        for pods in self.baseline.cluster.pending.values():
            for pod in pods.values():
                assert pod.waiting
                waiting = replace(pod.waiting, since=pod.waiting.since or self.placer.now, nominated="")
                replica = self.replica_of(pod)
                replica.pod = replace(pod, waiting=waiting)
                self.placer.put("Pod", pod.key, replica.pod)
                self._enqueue(replica)

    def create(self, model: Pod, origin: Origin, held_back: str = "") -> Replica:
        """One that is held back waits for `submit`."""
        replica = self._new_replica(model, origin)
        replica.fate.why = held_back
        self.watched |= watched_by(model.template)
        if not held_back:
            self.submit(replica)
        return replica

    def _new_replica(self, model: Pod, origin: Origin) -> Replica:
        fate = Fate(model.key, model.priority, "Lost", workload=origin.workload.name)
        replica = self.replicas[model.key] = Replica(origin, model, fate)
        return replica

    def submit(self, replica: Replica) -> bool:
        """Returns whether it is admitted."""
        template = self.baseline.admitted(replica.model.template, replica.origin.request)
        if isinstance(template, str):
            replica.fate.why = template
            return False
        if template is not replica.model.template:
            replica.model = replace(replica.model, template=template)
        replica.fate.priority = template.priority
        self._enqueue(replica)
        return True

    def retire(self, replica: Replica, awaited: bool = True) -> None:
        """Unless the controller waits for it to stop, its successor may find its room taken, and preempt."""
        pod = replica.pod
        self.remove(replica)
        if (
            not awaited
            and pod
            and pod.node
            and not pod.template.never_preempts
            and self.variation.happens(OLD_POD_STOPS_LATE)
        ):
            remnant = replace(pod.named(f"{pod.name} (stopping)"), deadline=self.placer.now)
            self.placer.put("Pod", remnant.key, remnant)
            self._slow_events.append(partial(self._clear_away, remnant))
        replica.wanted, replica.fate.outcome, replica.fate.why = False, "Retired", ""

    def _clear_away(self, remnant: Pod) -> None:
        self.placer.put("Pod", remnant.key, None)
        self._worth_retrying = True

    def resize(self, workload: WorkloadId, template: Template, change: int) -> None:
        self.resized[workload] += change
        self._shift_pdbs(template, 0, change)

    def show_deployment(self, deployment: Deployment) -> None:
        """Whether its pods can be moved depends on this."""
        self.placer.put("Deployment", deployment.key, deployment)
        self._worth_retrying |= bool(self._stranded)

    def settle(self) -> None:
        while True:
            while self._slow_events and not self._queue:
                self._slow_events.pop()()
            if not (self._reconcile() or self._queue):
                if not (self._worth_retrying or self._wait()):
                    self._come_to_rest()
                    return
                self._retry()
            while self._queue:
                self._try(heapq.heappop(self._queue)[2])
                if self.variation.happens(CONTROLLER_ACTS_EARLY):
                    self._reconcile()
                    if self._worth_retrying and len(self._stranded) < _RETRIED_EARLY:
                        self._retry()

    def _come_to_rest(self) -> None:
        if isinstance(self.placer, ExactPlacer):
            self.placer.come_to_rest()
        if self._moves_end > self.placer.now:
            self.placer.now = self._moves_end + _INSTANT
            self._run_timers(self.placer.now)

    def _reconcile(self) -> bool:
        acted = False
        for step in self.controllers:
            while step():
                acted = True
                if self.variation.happens(SCHEDULER_ACTS_EARLY):
                    break
        return acted

    def _retry(self) -> None:
        stranded, self._stranded, self._worth_retrying = self._stranded, [], False
        for replica in stranded:
            self._enqueue(replica)

    def _enqueue(self, replica: Replica) -> None:
        heapq.heappush(
            self._queue, (self.variation.turn(replica.model.template), next(self._arrivals), replica)
        )

    def _wait(self) -> bool:
        """Moves the clock to when something may change, if anything will."""
        now, waiting = self.placer.now, [each for each in self._stranded if each.wanted and each.stuck]
        moments = [each.stuck.until for each in waiting if each.stuck and each.stuck.until > now]
        moments += [each.may_move_at for each in waiting if each.may_move_at > now]
        moments += [timer[0] for timer in self._timers[:1] if waiting]
        if not moments:
            return False
        self.placer.now = min(moments) + _INSTANT
        for each in waiting:
            each.fate.delay += round(min(moments) - now)
            if each.stuck and not each.stuck.by_design and min(moments) - now > _NOTICEABLE:
                each.held_up = each.stuck.why
        self._run_timers(self.placer.now)
        return True

    def _at(self, moment: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (moment, next(self._arrivals), event))

    def _run_timers(self, until: float) -> None:
        while self._timers and self._timers[0][0] <= until:
            heapq.heappop(self._timers)[2]()

    def hold_quota(self, pod: Pod, origin: Origin, seconds: float) -> None:
        """For a pod that is removed, but goes on counting."""
        if self.baseline.inventory.quotas:
            self.quotas.charge(pod.template, origin.details)
            self._at(self.placer.now + seconds, partial(self.quotas.charge, pod.template, origin.details, -1))

    def _try(self, replica: Replica) -> None:
        if not replica.wanted or replica.failed or replica.runs:
            return
        fate = replica.fate
        if not (pod := replica.pod or self.make_pod(replica)):
            self._stranded.append(replica)
            return
        # The scheduler binds those of a gang that fit before the operator plans for the rest.
        first_of_gang = bool(pod.template.lifecycle.gang) and not replica.stuck
        answer = self.placer.place(pod, self.variation, may_preempt=not first_of_gang)
        if isinstance(answer, Placed):
            self._carry_out(answer)
        else:
            fate.outcome, fate.why, replica.stuck = "Pending", answer.why, answer
            self._stranded.append(replica)
            self._worth_retrying |= first_of_gang
            self._waits_for_more_than_room |= not answer.only_room

    def make_pod(self, replica: Replica) -> Pod | None:
        """None if a quota refuses it."""
        model, origin, now = replica.model, replica.origin, self.placer.now
        if why := self.quotas.refusal(model.template, origin.details):
            replica.fate.why, replica.stuck = why, Stuck(why)
            return None
        self.quotas.charge(model.template, origin.details)
        waiting = Waiting(
            scheduler=origin.request.scheduler_name, since=now, unmodelled=origin.details.unmodelled
        )
        replica.stuck = None
        replica.pod = Pod(
            f"simulated-{next(_uids)}",
            model.key,
            model.template,
            model.owner,
            "",
            now,
            "Pending",
            False,
            waiting=waiting,
            start_up=model.start_up,
        )
        return replica.pod

    def _carry_out(self, placed: Placed) -> None:
        self._worth_retrying |= self._waits_for_more_than_room
        if placed.with_moves and not self._play_moves(placed.with_moves):
            return
        self._choices += [(each.pod.priority, placed.choices) for each in placed.assignments]
        for each in placed.assignments:
            for victim in each.victims:
                if not victim.move:
                    self._evict(victim, placed.by, each.pod.key)
        for each in placed.assignments:
            if (replica := self.replica_of(each.pod)).pod:
                self.bind(replica, each.pod, each.node)

    def _play_moves(self, plan: Plan) -> bool:
        """Returns whether they all succeed. If not, the plan's pods are queued for another plan."""
        placer = self.placer
        assert isinstance(placer, ExactPlacer)
        beside_others = self._moves_end > placer.now
        ending = (moves := Moves(self, placer, plan)).play()
        placer.record(plan, moves.done if ending else plan.victims, ending or Reason.Bound)
        self._moves_end = max([self._moves_end, *(placer.now + each.gone_after for each in moves.done)])
        self._choices.append((plan.priority, 0))
        for replica in map(self.replica_of, plan.pods):
            replica.fate.delay += round(moves.seconds)
            replica.fate.failed_move = moves.failure or replica.fate.failed_move
            if moves.seconds > MOST_ADDED_WAIT:
                replica.held_up = "It waits for pods that are moved, and whose replacements start slowly."
            if moves.failure and beside_others:  # their extra pods may be what fills the quota
                replica.may_move_at = placer.now + FAILED_MOVE_LASTS
            if ending:
                self._stranded = [each for each in self._stranded if each is not replica]
                self._enqueue(replica)
        return not ending

    def bind(self, replica: Replica, pod: Pod, node: str) -> None:
        fate = replica.fate
        if node in self.lost_nodes:
            self.placer.put("Pod", pod.key, replace(pod, node=node, waiting=None))
            replica.pod, fate.outcome, fate.why = (
                None,
                "Lost",
                f"It tolerates the taints of {node}, and is bound there.",
            )
            return
        started = self.placer.now - self.variation.jitter()
        replica.pod = replace(pod, node=node, waiting=None, phase="Running", ready=True, started=started)
        self.placer.put("Pod", pod.key, replica.pod)
        self._shift_pdbs(pod.template, 1, 0)
        self.gained[replica.origin.workload] += 1
        fate.outcome, fate.node, fate.why = "Moved" if fate.origin else "Placed", node, replica.held_up
        replica.stuck = None

    def _evict(self, victim: Victim, by: str, preemptor: str) -> None:
        replica = self.replicas.get(victim.pod.key) or self.replica_of(victim.pod)
        fate = replica.fate
        fate.evicted_by, fate.evicted_for = by, preemptor
        fate.lost_work = round(fate.lost_work + victim.lost_work, 6)
        fate.broke_pdb |= victim.broke_pdb
        if replica.runs:  # or its Job has failed by an earlier victim
            self.remove(replica)
            self.recreate(replica)

    def remove(self, replica: Replica) -> None:
        if pod := replica.pod:
            self._worth_retrying |= bool(self._stranded)
            self.placer.put("Pod", pod.key, None)
            self.quotas.charge(pod.template, replica.origin.details, -1)
            self.gained[replica.origin.workload] -= bool(pod.node)
            if pod.node and pod.ready:
                self._shift_pdbs(pod.template, -1, 0)
        replica.pod, replica.stuck, replica.fate.outcome, replica.fate.node = None, None, "Lost", ""

    def recreate(self, replica: Replica) -> bool:
        """Returns whether a replacement is queued."""
        template = replica.model.template
        job = self._jobs.get(key := template.lifecycle.job) or self.baseline.job(key)
        if doubt := replacement_doubt(template.owner_kind):
            replica.origin = replica.origin._replace(doubt=doubt)
        if template.owner_kind in ("", "Node"):
            replica.fate.why = "It has no controller to replace it."
        elif job and template.lifecycle.index_failures >= job.failures_per_index:
            replica.fate.why = "Its index has no retry left, so its Job fails."
        elif job and job.spare_failures <= 0:
            fail = partial(self._fail_job, replica.origin.workload)
            if self.variation.happens(JOB_FAILS_AT_ONCE):
                fail()
            else:  # its other pods hold their room for a while yet
                self._slow_events.append(fail)
        else:
            if job and job.spare_failures < UNLIMITED:
                self._jobs[key] = replace(job, spare_failures=job.spare_failures - 1)
                self.placer.put("Job", job.key, self._jobs[key])
            return self.submit(replica)
        return False

    def _fail_job(self, job: WorkloadId) -> None:
        for each in self.replicas_of(job):
            self.remove(each)
            each.fate.why, each.failed = "Its Job has no retry left, and fails.", True

    def _shift_pdbs(self, template: Template, healthy: int, expected: int) -> None:
        for pdb in self.baseline.cluster.pdb_index.over(template) if self.baseline.cluster.pdbs else ():
            self._pdbs[pdb.key] = shifted(self._pdbs.get(pdb.key, pdb), healthy, expected)
            self.placer.put("PodDisruptionBudget", pdb.key, self._pdbs[pdb.key])
