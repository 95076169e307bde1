"""Takes a custom resource from the pods that it has to those that its manifest asks for."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from priority_operator.analysis.inputs import manifests
from priority_operator.analysis.inputs.inventory import WorkloadId
from priority_operator.analysis.inputs.manifests import Manifest, dig, pod_templates, version_and_kind
from priority_operator.analysis.simulation.baseline import Baseline
from priority_operator.analysis.simulation.built_in_controllers import REPLICA_LIMIT, as_stored
from priority_operator.analysis.simulation.frameworks import jobset, kubeflow, leader_worker_set, ray
from priority_operator.analysis.simulation.frameworks.members import After, Member, Resource
from priority_operator.analysis.simulation.new_pods import in_domain, new_pod
from priority_operator.analysis.simulation.replica import Replica
from priority_operator.analysis.simulation.rollouts import Model
from priority_operator.analysis.simulation.run import SimulationRun
from priority_operator.model.pods import Pod
from priority_operator.policy.priority import class_on_admission


class _Controller(NamedTuple):
    members: Callable[[Resource], Iterator[Member]]
    name_label: str  # names the resource on its pods
    place_labels: tuple[str, ...]  # a running pod stands for a member that has the same values of these
    pace: Callable[[Resource], tuple[int, int]] = lambda resource: (0, 0)


_KUBEFLOW_PLACE = (kubeflow.ROLE, kubeflow.TYPE, kubeflow.INDEX)
_CONTROLLERS = {
    (kind.api_version, kind.name): controller
    for kind, controller in (
        (manifests.JOBSETS, _Controller(jobset.members, jobset.NAME, (jobset.JOB_KEY,))),
        (manifests.PYTORCH_JOBS, _Controller(kubeflow.pytorch_members, kubeflow.NAME, _KUBEFLOW_PLACE)),
        (manifests.MPI_JOBS, _Controller(kubeflow.mpi_members, kubeflow.NAME, _KUBEFLOW_PLACE)),
        (
            manifests.MPI_JOBS.versions()[1],
            _Controller(kubeflow.mpi_v1_members, kubeflow.NAME, _KUBEFLOW_PLACE),
        ),
        (manifests.RAY_CLUSTERS, _Controller(ray.members, ray.NAME, (ray.NODE_TYPE, ray.GROUP))),
        (
            manifests.LEADER_WORKER_SETS,
            _Controller(
                leader_worker_set.members,
                leader_worker_set.NAME,
                (leader_worker_set.GROUP_INDEX, leader_worker_set.WORKER_INDEX),
                leader_worker_set.pace,
            ),
        ),
    )
}


class _Place(NamedTuple):
    member: Member
    old: Pod | None
    new: Model | None  # None if the old pod stays


class FrameworkRollout:
    """`manifest` is the resource once it is applied, and `stored` as it was, if that is known."""

    def __init__(
        self, baseline: Baseline, workload: WorkloadId, manifest: Manifest, stored: Manifest | None
    ) -> None:
        self.workload, self._baseline = workload, baseline
        controller, spec = _CONTROLLERS[version_and_kind(manifest)], manifest["spec"]
        name, annotations = workload.name.partition("/")[2], dig(manifest, "metadata", "annotations")
        resource = Resource(name, workload.namespace, annotations, spec, self._priority_of)
        members = list(islice(controller.members(resource), REPLICA_LIMIT + 1))
        if len(members) > REPLICA_LIMIT:
            raise ValueError(f"it must have at most {REPLICA_LIMIT:,} pods")
        self.suspended = bool(spec.get("suspend") or dig(spec, "runPolicy").get("suspend"))
        renews = not stored or _templates(stored) != _templates(manifest)
        self._surge, self._unavailable = controller.pace(resource)

        running = self._running_pods(controller, name)
        self._places: list[_Place] = []
        made_jobs = set(baseline.cluster.jobs)
        for member in () if self.suspended else members:
            like = running[tuple(map(member.template["metadata"]["labels"].get, controller.place_labels))]
            old = like.pop() if like else None
            if old and not (renews and member.unit):
                self._places.append(_Place(member, old, None))
            elif not member.job or self._job_key(member) not in made_jobs:  # or the pod has finished
                self._places.append(_Place(member, old, self._model(member)))
        self._surplus = [pod for pods in running.values() for pod in pods]

    def _priority_of(self, template: Manifest) -> int:
        asked_for = template["spec"].get("priorityClassName", "")
        given = class_on_admission(self._baseline.cluster, self.workload.namespace, asked_for)
        return given.value if given else 0

    def _running_pods(self, controller: _Controller, name: str) -> defaultdict[tuple[object, ...], list[Pod]]:
        """By their place. They are counted as this workload's from now on, whatever owns them."""
        pods = [
            pod
            for pod in self._baseline.pods_in[self.workload.namespace]
            if pod.template.labels.get(controller.name_label) == name
        ]
        self._baseline.count_as(self.workload, pods)
        by_place = defaultdict(list)
        # Members take pods from the end. So a gang's pods stay or go together, and Pending ones go first.
        for pod in sorted(pods, key=lambda pod: (str(pod.template.lifecycle.gang), bool(pod.node), pod.key)):
            by_place[tuple[object, ...](map(pod.template.labels.get, controller.place_labels))].append(pod)
        return by_place

    def _job_key(self, member: Member) -> str:
        return f"{self.workload.namespace}/{member.owner.partition('/')[2]}"

    def _model(self, member: Member) -> Model:
        baseline, namespace = self._baseline, self.workload.namespace
        if member.job and self._job_key(member) not in baseline.cluster.jobs:
            metadata = {"name": member.owner.partition("/")[2], "namespace": namespace}
            job = msgspec.json.encode({"metadata": metadata, "spec": member.job})
            baseline.inventory.put(baseline.cluster.jobs, job)
        pod, origin = new_pod(baseline, WorkloadId(namespace, member.owner), member.template, member.name)
        origin = origin._replace(workload=self.workload)
        if self._surge and member.unit and self._baseline.pods_of[self.workload]:
            origin = origin._replace(doubt=origin.doubt or "The extra groups of maxSurge are not simulated.")
        return pod, origin

    def start(self, run: SimulationRun) -> None:
        run.resized[self.workload] += 0
        for pod in self._surplus:
            run.resize(self.workload, pod.template, -1)
            run.retire(run.replica_of(pod))
        progress = _Progress(run, self.workload, self._places, max(1, self._surge + self._unavailable))
        run.controllers += [progress.create_what_may_start, progress.renew_next_unit]


class _Progress:
    """The controller's state in one run."""

    def __init__(self, run: SimulationRun, workload: WorkloadId, places: list[_Place], at_once: int) -> None:
        self._run, self._workload, self._at_once = run, workload, at_once
        self._replicas: dict[str, Replica] = {}  # by member
        self._roles: defaultdict[str, list[str]] = defaultdict(list)
        self._units: defaultdict[str, list[str]] = defaultdict(list)  # only those with new pods
        self._outdated: dict[str, list[_Place]] = {}  # by unit
        self._held_back: list[Member] = []
        for place in places:
            member, old, new = place
            self._roles[member.role].append(member.name)
            if old:
                self._replicas[member.name] = run.replica_of(old)
                if new:
                    self._outdated.setdefault(member.unit, []).append(place)
            elif new:
                run.resize(workload, new[0].template, 1)
                self._add(member, new)

    def _add(self, member: Member, model: Model) -> None:
        awaited = member.follows or " and ".join(each.role for each in member.after)
        self._replicas[member.name] = self._run.create(
            *model, held_back=f"It waits for {awaited}." if awaited else ""
        )
        self._units[member.unit].append(member.name)
        if awaited:
            self._held_back.append(member)

    def create_what_may_start(self) -> bool:
        conditions = {each for member in self._held_back for each in member.after}
        met = {each for each in conditions if self._holds(each)}
        waiting, self._held_back = self._held_back, []
        for member in waiting:
            leader = self._replicas.get(member.follows)
            if met.issuperset(member.after) and (not leader or leader.runs):
                self._create(member, leader)
            else:
                self._held_back.append(member)
        return len(self._held_back) < len(waiting)

    def _holds(self, condition: After) -> bool:
        replicas = (self._replicas[name] for name in self._roles[condition.role])
        return all(
            each.runs or not each.wanted or (condition.state == "created" and each.pod) for each in replicas
        )

    def _create(self, member: Member, leader: Replica | None) -> None:
        run, replica = self._run, self._replicas[member.name]
        for condition in member.after:
            if condition.state == "complete":
                self._finish(condition.role)
        if leader and leader.pod:
            domain = run.baseline.cluster.nodes[leader.pod.node].labels.get(member.topology, "")
            replica.model = in_domain(replica.model, member.topology, domain)
        run.submit(replica)

    def _finish(self, role: str) -> None:
        """Pods that have run are taken to complete, and to give up their room."""
        for name in self._roles.pop(role, ()):
            self._run.resize(self._workload, self._replicas[name].model.template, -1)
            self._run.retire(self._replicas[name])

    def renew_next_unit(self) -> bool:
        """From the last unit to the first, while few enough of the new ones are unavailable."""
        if not self._outdated:
            return False
        unavailable = sum(
            not all(self._replicas[name].runs for name in each) for each in self._units.values()
        )
        if unavailable >= self._at_once:
            return False
        _, places = self._outdated.popitem()
        for place in places:
            self._run.retire(self._replicas[place.member.name])
        for member, _, new in places:
            assert new
            self._add(member, new)
        return True


def _templates(manifest: Manifest) -> object:
    return as_stored([template for _, template in pod_templates(manifest)])
