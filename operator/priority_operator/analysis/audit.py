"""What is wrong, or at risk, in a running cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from priority_operator.analysis.class_rules import class_breaches
from priority_operator.analysis.findings import Finding
from priority_operator.analysis.manifests import template_path
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Template
from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import object_key
from priority_operator.planner.reasons import abridged, counted
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import allowance, breaches, pod_breaches, replacement_priority


class Workload(NamedTuple):
    namespace: str
    name: str
    kind: str
    class_name: str

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


def read_workload(kind: Kind, json: Json) -> Workload:
    manifest = template = msgspec.json.decode(json) | {"apiVersion": kind.api_version, "kind": kind.name}
    for step in (*(template_path(manifest) or ()), "spec"):
        template = template.get(step, {})
    metadata = manifest["metadata"]
    return Workload(metadata["namespace"], metadata["name"], kind.name, template.get("priorityClassName", ""))


def audit(cluster: Cluster, workloads: Iterable[Workload]) -> list[Finding]:
    groups = Counter((pod.template, pod.workload) for pod in cluster.pods.values() if not pod.finished)
    pods: Counter[tuple[str, ...]] = Counter()
    covered: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for (template, workload), count in groups.items():
        pdbs = cluster.pdb_index.over(template)
        for problem in _pod_problems(cluster, template, pdbs):
            pods[template.namespace, workload, *problem] += count
        for pdb in pdbs:
            covered[pdb.key][template.priority] += count
    findings = [
        Finding(rule, f"{counted(count, 'pod')}: {message}", fix, namespace=namespace, object=workload)
        for (namespace, workload, rule, message, fix), count in pods.items()
    ]
    known = {(each.namespace, each.object, each.rule) for each in findings}
    findings += [
        each
        for each in _workloads(cluster, workloads)
        if (each.namespace, each.object, each.rule) not in known
    ]
    findings += _classes_and_policies(cluster)
    for key, pdb in cluster.pdbs.items():
        findings += _pdb(cluster, pdb, covered[key])
    return sorted(findings, key=lambda each: (each.rule, each.namespace, each.object, each.message))


def _classes_and_policies(cluster: Cluster) -> Iterator[Finding]:
    for each in cluster.classes.values():
        for breach in class_breaches(each, cluster.global_default):
            yield Finding(breach.rule, breach.message, breach.fix, object=f"PriorityClass/{each.name}")
    for store in (cluster.priority_policies, cluster.eviction_policies):
        for name, policy in store.items():
            if policy.problem:
                fix = "correct it; until then no pod that it may cover is evicted"
                yield Finding("invalid-policy", policy.problem, fix, object=f"{store.kind.name}/{name}")


def _missing_class(name: str) -> tuple[str, str, str]:
    return (
        "unknown-class",
        f"class {name} is gone, so replacements will be refused",
        "create it again, or name another",
    )


def _pod_problems(
    cluster: Cluster, template: Template, pdbs: list[DisruptionBudget]
) -> Iterator[tuple[str, str, str]]:
    if (
        template.class_name
        and template.class_name not in cluster.classes
        and not template.class_was_defaulted
    ):
        yield _missing_class(template.class_name)
    elif (
        template.owner_kind != "Node"
        and (next_time := replacement_priority(cluster, template)) != template.priority
    ):
        message = f"priority {template.priority}, but a replacement would get {next_time}"
        yield "priority-drift", message, "roll the workload at a quiet time, or name a class in it"
    namespace = template.namespace
    is_system = namespace.startswith("kube-") or namespace.endswith("-system") or namespace == cluster.home
    if template.class_name.startswith("system-") and not is_system:
        yield "system-class", f"class {template.class_name}", "use a user class, and add a PriorityPolicy"
    for policy in pod_breaches(cluster, template):
        yield "policy-breach", f"class {template.class_name} at {template.priority}", allowance(policy)
    if len(pdbs) > 1:
        names = abridged(tuple(sorted(each.name for each in pdbs)))
        yield "pdb-overlap", f"covered by {names}", "narrow the selectors, so that one PDB covers each pod"


def _workloads(cluster: Cluster, workloads: Iterable[Workload]) -> Iterator[Finding]:
    """These may have no pods just now, or only pods of an older template."""
    for each in workloads:
        where = {"namespace": each.namespace, "object": f"{each.kind}/{each.name}"}
        if named := cluster.classes.get(each.class_name):
            for policy in breaches(cluster, each.namespace, named.name, named.value):
                yield Finding(
                    "policy-breach",
                    f"its template names class {named.name}",
                    allowance(policy),
                    "",
                    0,
                    **where,
                )
        elif each.class_name:
            yield Finding(*_missing_class(each.class_name), "", 0, **where)


def _pdb(cluster: Cluster, pdb: DisruptionBudget, pods_by_priority: Counter[int]) -> Iterator[Finding]:
    where = {"namespace": pdb.metadata.namespace, "object": f"PodDisruptionBudget/{pdb.name}"}
    if pods_by_priority and pdb.status.desired_healthy >= pdb.status.expected_pods > 0:
        message = (
            f"it needs {pdb.status.desired_healthy} healthy of {counted(pdb.status.expected_pods, 'pod')}"
        )
        yield Finding(
            "pdb-never-allows", message, "add a replica, or allow one to be unavailable", "", 0, **where
        )
    # The system classes outrank everything and cannot be adopted, so naming them would say nothing.
    threats = [
        each
        for each in cluster.classes.values()
        if each.preemption_policy != "Never" and not each.name.startswith("system-")
        if each.value > min(pods_by_priority, default=each.value)
    ]
    if threats:
        threats.sort(key=lambda each: -each.value)
        exposed = sum(count for priority, count in pods_by_priority.items() if priority < threats[0].value)
        names = abridged(tuple(each.name for each in threats))
        message = f"stock preemption could delete {counted(exposed, 'pod')} for {names}"
        yield Finding("pdb-exposed", message, f"kubectl priority adopt {threats[0].name}", "", 0, **where)
