"""One run: pods are displaced, replaced and placed until nothing more can happen, on a virtual clock."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count

import msgspec
from msgspec.structs import replace

from priority_operator.analysis.inventory import WorkloadId
from priority_operator.analysis.pod_details import DEFAULT_TOLERATION, NOT_TO_BE_SCHEDULED, UNREACHABLE
from priority_operator.analysis.simulation.chance import Chance
from priority_operator.analysis.simulation.pdb_status import shifted
from priority_operator.analysis.simulation.placer import Placed, Placer, Stuck
from priority_operator.analysis.simulation.quota_usage import QuotaUsage
from priority_operator.analysis.simulation.stage import Origin, Stage, watched_by
from priority_operator.model.jobs import UNLIMITED, Job
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Pod, Template, Waiting
from priority_operator.planner.draft import stuck
from priority_operator.planner.plan import SOON, Victim

UNPLACED = ("Pending", "Lost")
_UNTIL_DELETED = "until the node is deleted or tainted out-of-service"
_NOTICEABLE = 5.0  # seconds of waiting
_RETRIED_EARLY = 50
_uids = count()


class Fate(msgspec.Struct, rename="camel", omit_defaults=True):
    """What becomes of one pod, or of the replacement that stands in for it."""

    pod: str
    priority: int
    outcome: str  # Placed, Moved, Pending, or Lost when nothing replaces it
    origin: str = ""
    node: str = ""
    evicted_by: str = ""
    evicted_for: str = ""
    broke_pdb: bool = False
    lost_work: float = 0
    why: str = ""
    delay: int = 0  # in seconds
    workload: str = ""


@dataclass(slots=True, eq=False)
class Replica:
    """A pod that a workload wants. It outlives the pods that fill it."""

    origin: Origin
    model: Pod
    fate: Fate
    pod: Pod | None = None
    pending_anyway: bool = False
    stuck: Stuck | None = None
    held_up: str = ""  # why it had to wait, if not by design
    wanted: bool = True
    failed: bool = False  # with its whole Job

    @property
    def runs(self) -> bool:
        return bool(self.pod and self.pod.node)


class Run:
    def __init__(self, stage: Stage, placer: Placer, chance: Chance) -> None:
        self.stage, self.chance, self._placer = stage, chance, placer
        self.replicas: dict[str, Replica] = {}
        self.controllers: list[Callable[[], bool]] = []  # each takes a step, and says whether it did
        self.barred: dict[WorkloadId, tuple[int, str]] = {}  # with the priority, and why
        self.gained: Counter[WorkloadId] = Counter()  # running pods
        self.resized: Counter[WorkloadId] = Counter()  # wanted pods
        self._queue: list[tuple[tuple[float, ...], int, Replica]] = []
        self._stranded: list[Replica] = []
        self._arrivals = count()
        self._quotas = QuotaUsage(stage)
        self._pdbs: dict[str, DisruptionBudget] = {}
        self._jobs: dict[str, Job] = {}
        self._lost_nodes: set[str] = set()
        self._watched: set[str] = set()
        self._leaving = sorted(
            (pod.deadline, pod.key)
            for pod in stage.cluster.running.terminating.values()
            if not stuck(pod, placer.now)
        )
        self._choices: list[tuple[int, int]] = []  # for each placement, with its priority
        self._worth_retrying = False
        self._let_go(placer.now + SOON)

    def is_beyond_chance(self, floor: float = -math.inf) -> bool:
        """Whether each pod from this priority up had more choices of node than the others could spoil."""
        placed = (choices >= len(self._choices) for priority, choices in self._choices if priority >= floor)
        return all(placed) and all(each.fate.priority < floor for each in self._stranded)

    def replica_of(self, pod: Pod) -> Replica:
        if not (replica := self.replicas.get(pod.key)):
            replica = self._new_replica(pod, self.stage.origin(pod))
            replica.pod, replica.fate.origin = pod, pod.node
            replica.fate.outcome = "" if pod.node else "Pending"
        return replica

    def replicas_of(self, workload: WorkloadId) -> list[Replica]:
        for pod in self.stage.pods_of[workload]:
            self.replica_of(pod)
        return [each for each in self.replicas.values() if each.wanted and each.origin.workload == workload]

    def adopt_pending(self) -> None:
        for pods in self.stage.cluster.pending.values():
            for pod in pods.values():
                assert pod.waiting
                waiting = replace(pod.waiting, since=pod.waiting.since or self._placer.now, nominated="")
                replica = self.replica_of(pod)
                replica.pod, replica.pending_anyway = replace(pod, waiting=waiting), True
                self._placer.put("Pod", pod.key, replica.pod)
                self._enqueue(replica)

    def create(self, model: Pod, origin: Origin, held_back: str = "") -> Replica:
        """One that is held back waits for `submit`."""
        replica = self._new_replica(model, origin)
        replica.fate.why = held_back
        self._watched |= watched_by(model.template)
        if not held_back:
            self.submit(replica)
        return replica

    def _new_replica(self, model: Pod, origin: Origin) -> Replica:
        fate = Fate(model.key, model.priority, "Lost", workload=origin.workload.name)
        replica = self.replicas[model.key] = Replica(origin, model, fate)
        return replica

    def submit(self, replica: Replica) -> None:
        template = self.stage.admitted(replica.model.template, replica.origin.request)
        if isinstance(template, str):
            replica.fate.why = template
            return
        if template is not replica.model.template:
            replica.model = replace(replica.model, template=template)
        replica.fate.priority = template.priority
        self._enqueue(replica)

    def retire(self, replica: Replica) -> None:
        self._remove(replica)
        replica.wanted = False

    def resize(self, workload: WorkloadId, template: Template, change: int) -> None:
        self.resized[workload] += change
        self._shift_pdbs(template, 0, change)

    def lose_nodes(self, names: Iterable[str], deleted: bool) -> None:
        """A lost node stays, unreachable and tainted, unless it is deleted."""
        cluster = self.stage.cluster
        self._lost_nodes |= (lost := set(names))
        taints = (UNREACHABLE, NOT_TO_BE_SCHEDULED)
        for name in sorted(lost):
            node = cluster.nodes[name]
            self._placer.put(
                "Node", name, None if deleted else replace(node, ready=False, taints=node.taints + taints)
            )
            for pod in cluster.running.pods_on(name):
                if not pod.deadline:
                    self.replica_of(pod)
                elif deleted:
                    self._placer.put("Pod", pod.key, None)
        for replica in list(self.replicas.values()):
            if replica.pod and replica.pod.node in lost:
                self._lose(replica, replica.pod, deleted)

    def _lose(self, replica: Replica, pod: Pod, deleted: bool) -> None:
        kind, stays = pod.template.owner_kind, 0 if deleted else replica.origin.details.stays_when_unreachable
        replica.fate.lost_work += self.stage.lost_work(pod)
        self._remove(replica)
        if kind in ("DaemonSet", "Node"):
            replica.wanted = False
            self.resized[replica.origin.workload] -= 1
            return
        if not deleted and (stays == math.inf or pod.template.claims or self._is_watched(pod.namespace)):
            # It stays Terminating for ever, and still counts for affinity and volumes.
            ghost = replace(
                pod, name=f"{pod.name} (lost)", ready=False, deadline=0 if stays == math.inf else 1
            )
            self._placer.put("Pod", ghost.key, ghost)
        if stays == math.inf:
            replica.fate.why = f"It tolerates an unreachable node, and stays there {_UNTIL_DELETED}."
        elif not deleted and self.stage.waits_for_the_old_pod(pod):
            replica.fate.why = f"Its {kind} does not replace it {_UNTIL_DELETED}."
        else:
            if stays > DEFAULT_TOLERATION:
                replica.fate.delay, replica.held_up = (
                    int(stays),
                    "It tolerates an unreachable node for that long.",
                )
            self._replace(replica)

    def _is_watched(self, namespace: str) -> bool:
        return any(
            each in names
            for each in ("", namespace)
            for names in (self._watched, self.stage.watched_namespaces)
        )

    def settle(self) -> None:
        while True:
            if not (self._reconcile() or self._queue):
                if not (self._worth_retrying or self._wait()):
                    return
                self._retry()
            while self._queue:
                self._try(heapq.heappop(self._queue)[2])
                if self.chance.happens(0.2):
                    self._reconcile()
                    if self._worth_retrying and len(self._stranded) < _RETRIED_EARLY:
                        self._retry()

    def _reconcile(self) -> bool:
        acted = False
        for step in self.controllers:
            while step():
                acted = True
                if self.chance.happens(0.2):  # the scheduler is quicker than the controller
                    break
        return acted

    def _retry(self) -> None:
        stranded, self._stranded, self._worth_retrying = self._stranded, [], False
        for replica in stranded:
            self._enqueue(replica)

    def _enqueue(self, replica: Replica) -> None:
        heapq.heappush(self._queue, (self.chance.turn(replica.model.template), next(self._arrivals), replica))

    def _wait(self) -> bool:
        """Moves the clock to when something may change, if anything will."""
        now, waiting = self._placer.now, [each for each in self._stranded if each.wanted and each.stuck]
        moments = [each.stuck.until for each in waiting if each.stuck and each.stuck.until > now]
        moments += [deadline for deadline, _ in self._leaving[:1] if waiting]
        if not moments:
            return False
        self._placer.now = min(moments) + 0.001
        for each in waiting:
            each.fate.delay += round(min(moments) - now)
            if each.stuck and not each.stuck.by_design and min(moments) - now > _NOTICEABLE:
                each.held_up = each.stuck.why
        self._let_go(self._placer.now)
        return True

    def _let_go(self, until: float) -> None:
        while self._leaving and self._leaving[0][0] <= until:
            self._placer.put("Pod", self._leaving.pop(0)[1], None)

    def _try(self, replica: Replica) -> None:
        if not replica.wanted or replica.failed or replica.runs:
            return
        model, fate, now = replica.model, replica.fate, self._placer.now
        if not replica.pod:
            if why := self._quotas.refusal(model.template, replica.origin.details):
                fate.why = why
                self._stranded.append(replica)
                return
            self._quotas.charge(model.template, replica.origin.details)
            waiting = Waiting(
                scheduler=replica.origin.request.scheduler_name,
                since=now,
                unmodelled=replica.origin.details.unmodelled,
            )
            replica.pod = Pod(
                f"simulated-{next(_uids)}",
                model.name,
                model.template,
                model.owner,
                "",
                now,
                "Pending",
                False,
                waiting=waiting,
                start_up=model.start_up,
            )
        # The scheduler binds those of a gang that fit before the operator plans for the rest.
        first_of_gang = bool(model.template.lifecycle.gang) and not replica.stuck
        answer = self._placer.place(replica.pod, self.chance, may_preempt=not first_of_gang)
        if isinstance(answer, Placed):
            self._carry_out(answer)
        else:
            fate.outcome, fate.why, replica.stuck = "Pending", answer.why, answer
            self._stranded.append(replica)
            self._worth_retrying |= first_of_gang

    def _carry_out(self, placed: Placed) -> None:
        self._worth_retrying |= bool(self._stranded)
        self._choices += [(each.pod.priority, placed.choices) for each in placed.assignments]
        for each in placed.assignments:
            for victim in each.victims:
                self._evict(victim, placed.by, each.pod.key)
        for each in placed.assignments:
            if (replica := self.replica_of(each.pod)).pod:
                self._bind(replica, each.pod, each.node)

    def _bind(self, replica: Replica, pod: Pod, node: str) -> None:
        fate = replica.fate
        if node in self._lost_nodes:
            self._placer.put("Pod", pod.key, replace(pod, node=node, waiting=None))
            replica.pod, fate.outcome, fate.why = (
                None,
                "Lost",
                f"It tolerates the taints of {node}, and is bound there.",
            )
            return
        started = self._placer.now - self.chance.jitter()
        replica.pod = replace(pod, node=node, waiting=None, phase="Running", ready=True, started=started)
        self._placer.put("Pod", pod.key, replica.pod)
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
            self._remove(replica)
            self._replace(replica)

    def _remove(self, replica: Replica) -> None:
        if pod := replica.pod:
            self._worth_retrying |= bool(self._stranded)
            self._placer.put("Pod", pod.key, None)
            self._quotas.charge(pod.template, replica.origin.details, -1)
            self.gained[replica.origin.workload] -= bool(pod.node)
            if pod.node and pod.ready:
                self._shift_pdbs(pod.template, -1, 0)
        replica.pod, replica.stuck, replica.fate.outcome, replica.fate.node = None, None, "Lost", ""

    def _replace(self, replica: Replica) -> None:
        template = replica.model.template
        job = self._jobs.get(key := template.lifecycle.job) or self.stage.job(key)
        if template.owner_kind in ("", "Node"):
            replica.fate.why = "It has no controller to replace it."
        elif job and template.lifecycle.index_failures >= job.failures_per_index:
            replica.fate.why = "Its index has no retry left, so its Job fails."
        elif job and job.spare_failures <= 0:
            for each in self.replicas_of(replica.origin.workload):
                self._remove(each)
                each.fate.why, each.failed = "Its Job has no retry left, and fails.", True
        else:
            if job and job.spare_failures < UNLIMITED:
                self._jobs[key] = replace(job, spare_failures=job.spare_failures - 1)
                self._placer.put("Job", job.key, self._jobs[key])
            self.submit(replica)

    def _shift_pdbs(self, template: Template, healthy: int, expected: int) -> None:
        for pdb in self.stage.cluster.pdb_index.over(template) if self.stage.cluster.pdbs else ():
            self._pdbs[pdb.key] = shifted(self._pdbs.get(pdb.key, pdb), healthy, expected)
            self._placer.put("PodDisruptionBudget", pdb.key, self._pdbs[pdb.key])
