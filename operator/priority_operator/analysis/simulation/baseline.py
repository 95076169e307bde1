"""The cluster as all runs of a simulation find it, and what they can work out once between them."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from priority_operator.analysis.checks.devices import unmodelled_devices
from priority_operator.analysis.inputs.admission import Request, checked_against, mismatches
from priority_operator.analysis.inputs.inventory import Inventory, WorkloadId
from priority_operator.analysis.inputs.manifests import POD_KINDS, Manifest, dig, pod_template
from priority_operator.analysis.inputs.pod_details import PodDetails
from priority_operator.model.arrays import Floats
from priority_operator.model.jobs import Job
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.draft import Draft
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import allowance, breaches, class_on_admission, enforced

HOSTNAME = "kubernetes.io/hostname"
_BUILT_IN = {"", "Node", *(kind.name for kind in POD_KINDS)}


class Origin(NamedTuple):
    """Who makes a pod, and how."""

    workload: WorkloadId
    request: Request
    details: PodDetails
    doubt: str = ""  # why the simulation cannot be sure of such pods


class Baseline:
    def __init__(
        self, inventory: Inventory, cluster: Cluster, now: float, origins: dict[str, Origin] | None = None
    ) -> None:
        """`origins` are those of the pods that an earlier simulation made."""
        self.inventory, self.cluster, self.now = inventory, cluster, now
        self.origins = origins or {}
        self._shared_origins: dict[tuple[str, int], Origin] = {}
        self._container_defaults: dict[str, tuple[Manifest, Manifest]] = {}
        self._admitted: dict[tuple[Template, Request], Template | str] = {}

    @cached_property
    def left_by_moves(self) -> list[Pod]:
        """Moves that are under way count as finished: their replacements stay, and these pods go."""
        if self.inventory.operator_runs is False:
            return []
        return [*self.cluster.detached.values(), *self.cluster.place_holders.values()]

    @cached_property
    def pods_of(self) -> defaultdict[WorkloadId, list[Pod]]:
        pods, going = defaultdict(list), {each.uid for each in self.left_by_moves}
        for pod in self.cluster.pods.values():
            if not pod.finished and not pod.deadline and pod.uid not in going:
                known = self.origins.get(pod.key)
                pods[known.workload if known else WorkloadId.of(pod)].append(pod)
        return pods

    @cached_property
    def pods_in(self) -> defaultdict[str, list[Pod]]:
        pods = defaultdict[str, list[Pod]](list)
        for id, own in self.pods_of.items():
            pods[id.namespace] += own
        return pods

    @cached_property
    def watched_namespaces(self) -> set[str]:
        """Those whose pods matter to the affinity of pods on other nodes. "" stands for all."""
        return {
            name for each in {pod.template for pod in self.cluster.pods.values()} for name in watched_by(each)
        }

    def prepare(self) -> None:
        """Fills the caches, so that forked workers inherit them."""
        _ = self.pods_of, self.watched_namespaces, self._work

    def count_as(self, workload: WorkloadId, pods: list[Pod]) -> None:
        """For the pods of a resource that makes them through others, as a JobSet does through Jobs."""
        keys, owners = {pod.key for pod in pods}, {self.origin(pod).workload for pod in pods}
        for owner in owners:
            self.pods_of[owner] = [pod for pod in self.pods_of[owner] if pod.key not in keys]
        self.pods_of[workload] += pods
        for pod in pods:
            self.origins[pod.key] = self.origin(pod)._replace(workload=workload)

    def container_defaults(self, namespace: str) -> tuple[Manifest, Manifest]:
        """The requests and limits that its LimitRanges give a container. The first to set one wins."""
        if namespace not in self._container_defaults:
            ranges, requests, limits = self.inventory.limit_ranges, dict[str, Any](), dict[str, Any]()
            for key in reversed([each for each in ranges if each.startswith(f"{namespace}/")]):
                for each in reversed(
                    dig(self.inventory.stored(ranges.kind, key) or {}, "spec").get("limits") or ()
                ):
                    if each.get("type") == "Container":
                        most = dig(each, "max") | dig(each, "default")
                        requests |= dig(each, "min") | most | dig(each, "defaultRequest")
                        limits |= most
            self._container_defaults[namespace] = requests, limits
        return self._container_defaults[namespace]

    def origin(self, pod: Pod) -> Origin:
        if known := self.origins.get(pod.key):
            return known
        details = self.inventory.details(pod)
        if (key := (pod.owner, id(details))) not in self._shared_origins:
            workload, kind = WorkloadId.of(pod), pod.template.owner_kind
            manifest = self.inventory.workload(workload) if kind in _BUILT_IN else None
            request = Request.of(pod_template(manifest).get("spec", {})) if manifest else details.request
            doubt = replacement_doubt(kind) or self.doubt(request, details, pod.template)
            if kind == "Job" and not manifest:
                doubt = "Its Job was not read, so its retries are not known."
            self._shared_origins[key] = Origin(workload, request, details, doubt if kind else "")
        return self._shared_origins[key]

    def doubt(self, request: Request, details: PodDetails, template: Template) -> str:
        if request.node_name:
            return f"It names node {request.node_name}, and so bypasses the scheduler."
        if request.scheduler_name not in self.cluster.scheduler_names:
            return f"The scheduler {request.scheduler_name} has rules of its own."
        gap = next(iter(details.unmodelled), "") or unmodelled_devices(self._draft, template)
        return f"The simulation does not model {gap}." if gap else ""

    @cached_property
    def _draft(self) -> Draft:
        return Draft(self.cluster, self.now)

    def job(self, workload: str) -> Job | None:
        return self.cluster.jobs.get(workload.replace("/Job/", "/", 1)) if workload else None

    def waits_for_the_old_pod(self, pod: Pod) -> bool:
        """Whether its controller makes a replacement only once the pod has really stopped."""
        if pod.template.owner_kind != "Job":
            return pod.template.owner_kind == "StatefulSet"
        spec = dig(self.inventory.workload(WorkloadId.of(pod)) or {}, "spec")
        return "podFailurePolicy" in spec or spec.get("podReplacementPolicy") == "Failed"

    def lost_work(self, pod: Pod) -> float:
        row = self.cluster.running.rows.get(pod.uid)
        return 0 if row is None else round(float(self._work[row]), 6)

    @cached_property
    def _work(self) -> Floats:
        return losses(self._draft).own(np.arange(len(self.cluster.running.at)))

    def admitted(self, template: Template, request: Request) -> Template | str:
        """The pod as admission would leave it, or why it would be refused."""
        if (template, request) not in self._admitted:
            self._admitted[template, request] = _admitted(self.cluster, template, request)
        return self._admitted[template, request]


def replacement_doubt(owner_kind: str) -> str:
    return "" if owner_kind in _BUILT_IN else f"Its {owner_kind} may not replace a pod."


def watched_by(template: Template) -> set[str]:
    placement = template.placement
    terms = (
        *placement.affinity,
        *(each for each in placement.anti_affinity if each.topology_key != HOSTNAME),
    )
    others = (("",) if each.namespace_selector else each.namespaces for each in terms)
    return {template.namespace}.union(*others) if terms else set()


def refusal(cluster: Cluster, namespace: str, request: Request) -> str:
    """Why admission would refuse such a pod, if it would."""
    name = request.class_name
    if name and name not in cluster.classes:
        return f"New pods are refused: class {name} does not exist."
    if mismatch := next(mismatches(request, checked_against(cluster, request)), None):
        return f"New {mismatch.message}."
    if name and (broken := enforced(breaches(cluster, namespace, name, cluster.classes[name].value))):
        return f"New pods are refused: {allowance(broken[0])}."
    return ""


def _admitted(cluster: Cluster, template: Template, request: Request) -> Template | str:
    if why := refusal(cluster, template.namespace, request):
        return why
    asked_for = request.class_name
    given = class_on_admission(cluster, template.namespace, asked_for)
    traits = (given.name, given.value, given.preemption_policy == "Never") if given else ("", 0, False)
    if traits == (template.class_name, template.priority, template.never_preempts):
        return template
    name, priority, never = traits
    return replace(
        template, class_name=name, priority=priority, never_preempts=never, class_was_defaulted=not asked_for
    )
