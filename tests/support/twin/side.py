"""One side of a scenario on the control plane: its acts, its pods, and when it has settled."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

from priority_operator.sandbox import objects
from tests.support.kube import Refused, until
from tests.support.twin.judge import PACKING, Judge, Pod, surges
from tests.support.twin.manifests import SIDE, Manifests, class_name
from tests.support.twin.moves import MoveWatch

# What an Event must say for each of the judge's reasons.
WORDS = {
    "PDB": ("a PodDisruptionBudget blocks",),
    "Protected": ("protected by an EvictionPolicy",),
    "MinRunTime": ("minimum run time",),
    "Budget": ("eviction budget",),
    "WaitFor": ("gives an autoscaler time",),
    "GroupDoesNotFit": ("no room for all of its group",),
    "LeaderFirst": ("leader must get room first",),
    "Rival": ("higher priority would take the room",),
    "TriesExhausted": ("repeatedly led to no binding",),
    "Terminating": ("terminating pod", "pods that are terminating"),
    PACKING: ("No eviction could help", "needed by its pod affinity"),
}
STRANDED = "could run, but is Pending"
_NUDGE_AFTER = 4  # seconds without news, doubling: a scheduler that is only busy must not be made busier
_ENDLESS = 6  # replacements that take back a node which the stock scheduler has emptied


class Side:
    def __init__(self, scenario, managed):
        self.scenario, self.managed = scenario, managed
        self.manifests = Manifests(scenario, managed)
        self.namespace, self.start = self.manifests.namespace, list(self.manifests.start())
        self.faults = []
        self._objects = defaultdict(dict)
        for each in self.start:
            self._objects[each["kind"]][each["metadata"]["name"]] = each
        self._workloads = [each for each in scenario.workloads if each.homes]
        self._pods, self._events = {}, defaultdict(list)  # by UID
        self._evicted, self._drained = {}, set()
        self._rolled = set()
        self._replicas = {each.name: each.replicas for each in scenario.workloads}
        self.moves = MoveWatch(self._pods, lambda workload: surges(self._objects["Deployment"].get(workload)))
        self.moves.faults = self.faults
        self._may_start = set()  # the hesitant workloads whose pods are now let become Ready
        # For a first pod that arrives alone: its workload, and then the judge of that moment.
        self._lone = self._before = None
        # By workload: after how many evictions a lower pod took its node back; for stock, which pods.
        self._retaken = defaultdict(set)
        self._news = threading.Condition()
        self._changed_at = 0
        self._nudges = itertools.count()

    def connect(self, kube, patience):
        """It is given up once none of its pods has changed for `patience` seconds."""
        self._kube, self._patience = kube, patience + self.scenario.quiet_for

    def pod_changed(self, manifest, gone):
        pod = Pod.of(manifest)
        with self._news:
            old = self._pods.pop(pod.uid, None)
            if pod.evicted:
                self._evicted[pod.uid] = pod
            if pod.node and not (old and old.node):
                self._note_if_retaken(pod)
            if not gone and pod.phase in ("Pending", "Running"):
                self._pods[pod.uid] = pod
            excused = pod.uid in self._drained or pod.node not in self._objects["Node"]
            self.moves.pod_changed(old, self._pods.get(pod.uid), excused)
            if self._lone and pod.workload == self._lone:
                self._check_harm(pod)
            if gone or not old or (old.node, old.phase, old.leaving) != (pod.node, pod.phase, pod.leaving):
                self._changed_at = time.monotonic()
            self._news.notify()
        self._let_start(pod)

    def holder_changed(self, uid, gone):
        with self._news:
            if uid in self._pods or uid in self.moves.begun:
                self.moves.holder_changed(uid, gone)
                self._news.notify()

    def _check_harm(self, pod):
        self._before = self._before or self.judge()
        if pod.node:
            lost = [each for each in self.moves.lost if each.node == pod.node]
            if fault := self._before.needless_harm(pod._replace(node=""), lost):
                self.faults.append(fault)
            self._lone = None

    def _let_start(self, pod):
        if pod.workload in self._may_start and pod.phase == "Running" and pod.runs and not pod.ready:
            with suppress(Refused):  # it is gone
                self._kube.patch(
                    "Pod", pod.name, {"metadata": {"annotations": {objects.READY: "true"}}}, self.namespace
                )

    def _note_if_retaken(self, newcomer):
        for each in self._pods.values():
            if (
                each.nominated == newcomer.node
                and each.priority > newcomer.priority
                and each.repels(newcomer)
            ):
                self._retaken[each.workload].add(len(self._evicted) if self.managed else newcomer.uid)

    def told(self, uid, message):
        with self._news:
            self._events[uid].append(message)
            self._news.notify()

    # Acts

    def play(self):
        self._settle()
        until(self._controllers_have_reported, self._patience)
        match self.scenario.acts[0]:
            case ("arrive", first) if self.managed and first.replicas == 1 and first.kind != "DaemonSet":
                self._lone = None if first.gang else first.name
        for name, *arguments in self.scenario.acts:
            if not self.faults:
                evictions = len(self._evicted)
                getattr(self, name)(*arguments)
                self._settle()
                if self.managed and len(self._evicted) > evictions:
                    if name == "arrive" and arguments[0].gang:
                        self._check_whole(*arguments)
                    elif name == "follow":
                        self._check_whole(arguments[1])

    def _controllers_have_reported(self):
        """The stored Deployments and PDBs have no status at first."""
        pdbs, deployments = (
            self._kube.list(kind, self.namespace) if self._objects[kind] else ()
            for kind in ("PodDisruptionBudget", "Deployment")
        )
        return all(each["status"].get("observedGeneration") for each in pdbs) and all(
            each["status"].get("replicas") == each["spec"]["replicas"]
            and (
                each["status"].get("unavailableReplicas")  # a resident gang with a Pending member
                or any(state["reason"] == "NewReplicaSetAvailable" for state in each["status"]["conditions"])
            )
            for each in deployments
        )

    def arrive(self, *workloads):
        self._workloads += workloads
        self._kube.create(*map(self.manifests.controller, workloads))

    def follow(self, followers, leader):
        """Nothing may be evicted for these unless the leader runs."""
        self.arrive(followers)

    def overtake(self, *workloads):
        """No victim stops until each of these pods has had one, or will get none."""
        quickly = {"spec": {"template": {"metadata": {"annotations": {objects.STOP_SECONDS: "0"}}}}}
        for each in self.scenario.residents:  # a replacement may slip in, and be a victim in its turn
            self._kube.patch(each.kind, each.name, quickly, self.namespace)
        for count, each in enumerate(workloads, 1):
            self.arrive(each)
            self._wait(lambda count=count: sum(pod.leaving for pod in self.pods()) < count, always_nudge=True)
        # The scheduler of 1.36 may take the last victim only now, so from here on every pod stops at once.
        for pod in sorted(self.pods(), key=lambda each: each.leaving):
            with suppress(Refused):  # it is gone
                patched = self._kube.patch("Pod", pod.name, quickly["spec"]["template"], self.namespace)
                if "deletionTimestamp" in patched["metadata"]:
                    self._kube.delete("Pod", pod.name, self.namespace, gracePeriodSeconds=0)

    def in_mid_move(self, urgent, *acts):
        """The acts come while a move for this pod is under way. Stock makes none, so there they follow."""
        if not self.managed:
            self._let_all_start()
        self.arrive(urgent)
        if not self.managed:
            self._settle()
        elif fault := self._wait(self._no_move_yet):
            self.faults.append(fault)
            return
        for name, *arguments in acts:
            getattr(self, name)(*arguments)
        self._let_all_start()

    def _no_move_yet(self):
        started = any(pod.uid in self.moves.replacements and pod.phase == "Running" for pod in self.pods())
        return None if started or self.moves.done else "no move is under way"

    def _let_all_start(self):
        self._may_start = {
            each.name
            for each in self._workloads
            if objects.READY in each.annotations and not each.never_starts
        }
        for pod in self.pods():
            self._let_start(pod)

    def scale(self, workload, replicas):
        """As a HorizontalPodAutoscaler does. It returns once the ReplicaSet has acted."""

        def followed():
            (each,) = self._kube.list("ReplicaSet", self.namespace, labelSelector=f"workload={workload.name}")
            return each["spec"]["replicas"] == each["status"]["replicas"] == replicas

        self._wants(workload, replicas)
        self._kube.patch(
            workload.kind, f"{workload.name}/scale", {"spec": {"replicas": replicas}}, self.namespace
        )
        until(followed, self._patience)

    def remove(self, workload):
        self._wants(workload, 0)
        self._kube.delete(workload.kind, workload.name, self.namespace, propagationPolicy="Background")
        if workload.pdb:  # or it would forbid the eviction of a detached pod for good
            self._kube.delete("PodDisruptionBudget", workload.name, self.namespace)
            with self._news:
                del self._objects["PodDisruptionBudget"][workload.name]

    def _wants(self, workload, replicas):
        with self._news:
            self._replicas[workload.name] = replicas
            self.moves.scaled(workload.name, replicas)

    def add_node(self, node):
        (manifest,) = self.manifests.node(self.manifests.node_name(len(self.scenario.nodes)), node)
        with self._news:
            self._objects["Node"][manifest["metadata"]["name"]] = manifest
        self._kube.create(manifest)

    def roll(self, workload):
        self._rolled.add(workload.name)
        patch = {"spec": {"template": {"metadata": {"labels": {"version": "next"}}}}}
        self._kube.patch("Deployment", workload.name, patch, self.namespace)

    def drain(self, index):
        """One pass of `kubectl drain`, which leaves DaemonSets' pods and those that a PDB keeps."""
        name = self.manifests.node_name(index)
        self._objects["Node"][name] = self._kube.patch("Node", name, {"spec": {"unschedulable": True}})
        for pod in sorted(self.pods()):
            if pod.node == name and not pod.daemon and not pod.leaving:
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
                self._drained.add(pod.uid)
                try:
                    self._kube.request("POST", "Pod", f"{pod.name}/eviction", self.namespace, eviction)
                except Refused as refused:
                    self._drained.discard(pod.uid)
                    assert refused.status in (404, 429), refused

    def lose(self, *indexes):
        for name in map(self.manifests.node_name, indexes):
            with self._news:
                del self._objects["Node"][name]
            self._kube.delete("Node", name)

    def clear(self):
        """Removes whatever has Pending pods, which the scheduler would try again and again."""
        waiting = Counter(pod.workload for pod in self.pods() if not pod.node)
        for each in self._workloads:
            if waiting[each.name] and each.kind == "ReplicaSet":  # it gives up its Pending pods first
                fewer = {"spec": {"replicas": each.replicas - waiting[each.name]}}
                self._kube.patch(each.kind, each.name, fewer, self.namespace)
            elif waiting[each.name]:
                self._kube.delete(each.kind, each.name, self.namespace, propagationPolicy="Background")

    # Outcomes

    def pods(self):
        with self._news:
            return list(self._pods.values())

    def running(self):
        return Counter(each.priority for each in self.pods() if each.node and not each.leaving)

    def judge(self):
        with self._news:
            charged = [each for uid, each in self._evicted.items() if uid not in self._drained]
            spent = sum(each.labels.get("policy") == "budget" for each in charged)
            paused = {workload for workload, times in self._retaken.items() if len(times) >= 3}
            stuck = {each.name for each in self._workloads if each.full_quota or each.never_starts}
            stuck |= {pod.workload for pod in self.pods() if "version" not in pod.labels} & self._rolled
            unmovable = self.moves.replacements | {pod.uid for pod in self.pods() if pod.workload in stuck}
            return Judge(self._objects, self.pods(), (self.scenario.budget or 0) - spent, paused, unmovable)

    def named_reasons(self):
        """Each Pending pod, with the reasons that are both true and in one of its Events."""
        judge = self.judge()
        true = {_kind(pod): judge.reasons(pod) for pod in _one_of_each(judge.pending)}
        for pod in judge.pending:
            said = " ".join(self._events[pod.uid])
            yield pod, {each for each in true[_kind(pod)] if any(words in said for words in WORDS[each])}

    def scheduler_finds_room_for(self, pod):
        """Asks the real scheduler, with a copy of the pod in a stock class."""
        spec = {key: value for key, value in pod.spec.items() if key not in ("priority", "preemptionPolicy")}
        spec["priorityClassName"] = class_name(pod.priority, managed=False)
        metadata = {
            "name": "copy",
            "namespace": self.namespace,
            "labels": {"role": pod.labels.get("role", "")},
        }
        uid = self._kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})[
            "metadata"
        ]["uid"]
        self._wait(lambda: not ((copy := self._pods.get(uid)) and (copy.node or copy.unschedulable)))
        copy, judge = self._pods[uid], self.judge()
        self._kube.delete("Pod", "copy", self.namespace, gracePeriodSeconds=0)
        return "preemption: 0/" not in copy.unschedulable and not judge.waits_for_a_lower_pod(copy)

    def describe(self):
        lines = [f"  {self.namespace}:"]
        for pod in sorted(self.pods(), key=lambda each: (each.node, each.name)):
            where = pod.node[-1:] or f"Pending {pod.nominated[-1:]}"
            states = " leaving" * pod.leaving + " detached" * pod.detached
            lines.append(f"    {where} {pod.name} priority {pod.priority} {pod.millicores}m{states}")
            lines += [
                f"        {each}" for each in self._events[pod.uid] if each and (pod.detached or not pod.node)
            ]
        return "\n".join(lines)

    def _check_whole(self, *workloads):
        for each in workloads:
            started = sum(pod.workload == each.name and bool(pod.node) for pod in self.pods())
            if started < (each.minimum or each.replicas):
                self.faults.append(
                    f"pods were evicted for a group, but only {started} of {each.name} started"
                )

    # Settling

    def _settle(self):
        if fault := self._wait(self._unrest):
            self.faults.append(f"{self.namespace}: {fault}")

    def _wait(self, unrest, always_nudge=False):
        """Until there is no unrest. Returns what is left of it if it is given up."""
        began, nudges = time.monotonic(), 0
        while True:
            with self._news:
                if not (cause := unrest()):
                    return None
                quiet = time.monotonic() - max(began, self._changed_at)
                if quiet > self._patience or time.monotonic() - began > 3 * self._patience:
                    return cause
                if self._news.wait(_NUDGE_AFTER * 2 ** min(nudges, 2)):
                    continue
            if always_nudge or self._is_up_to_the_scheduler():
                self._nudge(with_a_pod=nudges > 0)
                nudges += 1

    def _unrest(self):
        """What has yet to happen, if anything."""
        pods, nodes = self.pods(), self._objects["Node"]
        bystanders = {each.name for each in self._workloads if each.leaving}
        never_start = {each.name for each in self._workloads if each.never_starts}
        if cause := self.moves.unrest():
            return cause
        for pod in pods:
            lost = pod.node and pod.node not in nodes
            if lost or pod.uid in self._drained or (pod.leaving and pod.workload not in bystanders):
                return f"{pod.name} has yet to stop"
            # Early schedulers of 1.30 give a victim the preemptor's status.
            if pod.phase == "Pending" and not pod.leaving and (pod.node or not pod.unschedulable):
                return f"{pod.name} has yet to be tried, or to start"
            if pod.runs and not pod.ready and pod.workload not in never_start:
                return f"{pod.name} has yet to be Ready"
        for each in self._workloads:
            if each.kind != "Pod" and not self._is_complete(
                each, [pod for pod in pods if pod.workload == each.name]
            ):
                return f"the controller of {each.name} has yet to act"
        judge = self.judge()
        if self.managed:
            for pod in _one_of_each(judge.pending):
                if not judge.reasons(pod):
                    return f"{pod.name} {STRANDED}"
        for pod in judge.pending:
            if not self.managed and len(self._retaken.get(pod.workload, ())) >= _ENDLESS:
                continue
            if pod.nominated and not any(each.leaving and each.node == pod.nominated for each in pods):
                return f"{pod.name} holds room for nothing"
            if not self.managed and not judge.waits_for_a_lower_pod(pod) and judge.stock_would_preempt(pod):
                return f"{pod.name} has yet to preempt"
        for pod, named in self.named_reasons() if self.managed else ():
            if not named:
                return f"{pod.name} has no Event that says {sorted(judge.reasons(pod))}"
        return None

    def _is_complete(self, workload, pods):
        if workload.kind == "DaemonSet":
            # A pod that is evicted from a cordoned node comes back, as it tolerates the cordon.
            return len(pods) == len(self._objects["Node"])
        if workload.full_quota:
            return len(pods) <= workload.replicas
        if workload.name not in self._rolled:
            return len(pods) == self._replicas[workload.name]
        new = [each for each in pods if "version" in each.labels]
        if len(pods) == workload.replicas:
            return len(new) == len(pods)
        running = sum(bool(each.node) for each in pods)
        return (
            len(pods) == workload.replicas + 1
            and running == workload.replicas
            and not all(each.node for each in new)
        )

    def _is_up_to_the_scheduler(self):
        judge = self.judge()
        if any(each.node not in self._objects["Node"] for each in judge.bound):
            return False
        return any(
            judge.fits_now(pod) if self.managed else pod.nominated or judge.stock_would_preempt(pod)
            for pod in judge.pending
        )

    def _nudge(self, with_a_pod):
        """The scheduler misses some departures. A passing node has it try this side's pods again."""
        name = f"{self.namespace}-nudge-{next(self._nudges)}"
        node = objects.node(name, resources={"pods": "0"}, taints=[{"key": "nudge", "effect": "NoSchedule"}])
        node["metadata"]["labels"] = {SIDE: self.namespace}
        self._kube.create(node)
        if with_a_pod:  # this reaches those that no new node could help, but also every other side's
            self._kube.create(objects.pod(name, cpu=0, on=name, namespace="default"))
            self._kube.delete("Pod", name, "default", gracePeriodSeconds=0)
        self._kube.delete("Node", name)


def _one_of_each(pods):
    return {_kind(pod): pod for pod in pods}.values()


def _kind(pod):
    """The same for Pending pods that have the same in their way."""
    return pod.workload, pod.daemon and pod.name, pod.nominated
