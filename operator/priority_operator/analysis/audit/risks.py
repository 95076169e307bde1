"""What is wrong, or at risk, in a running cluster."""

from collections import Counter
from collections.abc import Iterable, Iterator

from priority_operator.analysis.audit.pdbs import pdb_risks
from priority_operator.analysis.audit.tenancy import is_system_namespace, unlimited_classes
from priority_operator.analysis.checks.class_rules import class_breaches
from priority_operator.analysis.checks.devices import unmodelled_devices
from priority_operator.analysis.checks.findings import Finding
from priority_operator.analysis.inputs.admission import checked_against, mismatches, scheduler_fix
from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import is_managed
from priority_operator.planner.reasons import abridged, counted
from priority_operator.policy.admission import Admission
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.enforcement import enforcement_gaps
from priority_operator.policy.priority import (
    allowance,
    breaches,
    class_on_admission,
    pod_breaches,
    replacement_priority,
)


def audit(inventory: Inventory, admission: Admission | None, others: Iterable[Finding] = ()) -> list[Finding]:
    """`admission` is None where its objects cannot be seen. `others` are sorted in with the rest."""
    cluster, draft = inventory.cluster, Draft(inventory.cluster, 0)
    groups = Counter((pod.template, pod.workload) for pod in cluster.pods.values() if not pod.finished)
    pods: Counter[tuple[str, ...]] = Counter()
    for (template, workload), count in groups.items():
        pdbs = cluster.pdb_index.over(template)
        for problem in _pod_problems(cluster, template, pdbs):
            pods[template.namespace, workload, *problem] += count
        if is_managed(cluster, template) and (gap := unmodelled_devices(draft, template)):
            problem = "unmodelled-devices", f"nobody preempts for {gap}", "use a class that is not managed"
            pods[template.namespace, workload, *problem] += count
    findings = [
        Finding(rule, f"{counted(count, 'pod')}: {message}", fix, namespace=namespace, object=workload)
        for (namespace, workload, rule, message, fix), count in pods.items()
    ]
    known = {(each.namespace, each.object, each.rule) for each in findings}
    findings += [
        each
        for each in dict.fromkeys(_workloads(inventory))
        if (each.namespace, each.object, each.rule) not in known
    ]
    findings += [
        *_classes_and_policies(cluster),
        *_without_operator(inventory),
        *unlimited_classes(inventory),
    ]
    findings += _enforcement(cluster, admission) if admission else ()
    findings += (*pdb_risks(inventory), *others)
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


def _enforcement(cluster: Cluster, admission: Admission) -> Iterator[Finding]:
    if admission.installed or cluster.priority_policies:
        for name, cause in admission.missing_parts().items():
            yield Finding(
                "admission-part-missing", cause, "apply the operator's manifests again", object=name
            )
    for name, gap in enforcement_gaps(cluster, admission).items():
        yield Finding("policy-not-enforced", gap.cause, gap.fix, object=f"PriorityPolicy/{name}")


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
    if template.class_name.startswith("system-") and not is_system_namespace(cluster, template.namespace):
        yield "system-class", f"class {template.class_name}", "use a user class, and add a PriorityPolicy"
    for policy in pod_breaches(cluster, template):
        yield "policy-breach", f"class {template.class_name} at {template.priority}", allowance(policy)
    if len(pdbs) > 1:
        names = abridged(tuple(sorted(each.name for each in pdbs)))
        yield "pdb-overlap", f"covered by {names}", "narrow the selectors, so that one PDB covers each pod"


def _workloads(inventory: Inventory) -> Iterator[Finding]:
    """These may have no pods just now, or only pods of an older template."""
    cluster = inventory.cluster
    for id, request, _ in inventory.pod_sources():
        problems = []
        if inventory.is_listed(id):
            if named := cluster.classes.get(request.class_name):
                broken = breaches(cluster, id.namespace, named.name, named.value)
                problems += [
                    ("policy-breach", f"its template names class {named.name}", allowance(each))
                    for each in broken
                ]
            elif request.class_name:
                problems.append(_missing_class(request.class_name))
        if not id.name.startswith("Pod/"):
            refusals = mismatches(request, checked_against(cluster, request))
            problems += [("class-mismatch", f"new {each.message}", each.fix) for each in refusals]
        given = class_on_admission(cluster, id.namespace, request.class_name)
        if given and given.annotated and request.scheduler_name not in inventory.cluster.scheduler_names:
            message = f"class {given.name} is managed, but not for the scheduler {request.scheduler_name}"
            problems.append(("unknown-scheduler", message, scheduler_fix(request.scheduler_name)))
        yield from (Finding(*each, "", 0, *id) for each in problems)


def _without_operator(inventory: Inventory) -> Iterator[Finding]:
    for each in inventory.cluster.classes.values() if inventory.operator_runs is False else ():
        if each.annotated and each.preemption_policy == "Never":
            message = "it is managed, but no operator is running, so nobody preempts for it"
            fix = "start the operator, or hand the class back with `kubectl priority release`"
            yield Finding("no-operator", message, fix, object=f"PriorityClass/{each.name}")
