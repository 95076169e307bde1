"""What would go wrong, and what would change, if a class were handed over."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from priority_operator.analysis.checks.devices import unmodelled_devices
from priority_operator.analysis.inputs.admission import Request, checked_against, mismatches, scheduler_fix
from priority_operator.analysis.inputs.inventory import Inventory, WorkloadId
from priority_operator.analysis.inputs.manifests import Manifest, dig
from priority_operator.model.objects import PriorityClass
from priority_operator.model.pods import Template, read_pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import abridged, counted
from priority_operator.policy.classes import class_errors
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import seconds
from priority_operator.policy.priority import class_on_admission
from priority_operator.policy.terms import terms_of

_NOBODY = "nobody would preempt for"
_PDBS_NAMED = 20  # a few lines of a terminal


class Problem(NamedTuple):
    """A reason not to hand the class over."""

    text: str
    fix: str
    workloads: tuple[str, ...] = ()
    temporary: bool = False  # it is about the state of the roll-out, and no manifest needs to change


def problems(inventory: Inventory, old: PriorityClass, new: PriorityClass) -> list[Problem]:
    found: defaultdict[Problem, list[str]] = defaultdict(list)
    cluster, draft = inventory.cluster, Draft(inventory.cluster, 0)
    for id, request, template in inventory.pod_sources():
        if checked_against(cluster, request) == old:
            for each in set(mismatches(request, new)) - set(mismatches(request, old)):
                text = f"pods could no longer be created: they set {each.field}: {old.preemption_policy}"
                found[Problem(text, each.fix)].append(str(id))
        if new.annotated and class_on_admission(cluster, id.namespace, request.class_name) == old:
            for problem in _unserved(inventory, draft, id, request, template):
                found[problem].append(str(id))
    for problem in _unserved_class(inventory, old) if new.annotated else ():
        found.setdefault(problem, [])
    return [each._replace(workloads=tuple(sorted({*names}))) for each, names in found.items()]


def _unserved_class(inventory: Inventory, adopted: PriorityClass) -> Iterator[Problem]:
    if inventory.operator_runs is False:
        yield Problem(f"no operator is running, so {_NOBODY} this class", "install it first", temporary=True)
    for error in class_errors(adopted.name, adopted.value).values():
        yield Problem(f"{error}, so {_NOBODY} this class", "use another class")
    for each in inventory.cluster.eviction_policies.values():
        if each.spec.mode == "Observe" and each.namespaces.empty and each.pods.empty:
            yield _observed(each.name)


def _observed(policy: str) -> Problem:
    text = f"EvictionPolicy {policy} only observes pods of this class, so {_NOBODY} them"
    return Problem(text, "delete it, or set its mode to Enforce", temporary=True)


def _unserved(
    inventory: Inventory, draft: Draft, id: WorkloadId, request: Request, template: Manifest
) -> Iterator[Problem]:
    if (scheduler := request.scheduler_name) not in inventory.cluster.scheduler_names:
        yield Problem(f"{_NOBODY} pods of the scheduler {scheduler}", scheduler_fix(scheduler))
    metadata = {"namespace": id.namespace, "labels": dig(template, "metadata", "labels")}
    try:
        pod = read_pod(
            msgspec.json.encode({"metadata": metadata, "spec": dig(template, "spec") | {"nodeName": ""}})
        )
    except ValueError:  # a custom resource may hold a template of which no pod can be made
        return
    features = (*(pod.waiting.unmodelled if pod.waiting else ()), unmodelled_devices(draft, pod.template))
    for feature in filter(None, features):
        yield Problem(f"{_NOBODY} pods that use {feature}", "move them to a class that is not managed")
    terms = terms_of(inventory.cluster, pod.template)
    yield from map(_observed, terms.observed)
    for policy in terms.unreadable:
        yield Problem(f"policy {policy} cannot be read, so {_NOBODY} the pods it covers", "correct it")


def waits(cluster: Cluster, adopted: PriorityClass) -> Iterator[str]:
    """What the operator honours, and stock preemption would not."""
    templates = {pod.template for pod in cluster.pods.values() if pod.node}
    lower = [each for each in templates if each.priority < adopted.value]
    pdbs = {pdb.key for each in lower for pdb in cluster.pdb_index.over(each) if not pdb.allowed}
    if pdbs:
        yield f"PodDisruptionBudgets that allow nothing now: {abridged(tuple(sorted(pdbs)), _PDBS_NAMED)}"
    own = [each for each in templates if each.class_name == adopted.name]
    over_victims, over_own = _policies_over(cluster, lower), _policies_over(cluster, own)
    for name, policy in sorted(cluster.eviction_policies.items()):
        spec, terms = policy.spec, []
        for field, budget in (
            ("clusterBudget", spec.cluster_budget),
            ("budget", (name in over_own or not own) and spec.as_preemptor.budget),
            ("budget", name in over_victims and spec.budget),
        ):
            if budget:
                terms.append(f"a {field} of {counted(budget.max_evictions, 'eviction')} per {budget.per}")
        if name in over_victims:
            terms += ["protected pods"] * spec.as_victim.protected
            terms += [f"a minRunTime of {spec.as_victim.min_run_time}"] * bool(
                seconds(spec.as_victim.min_run_time)
            )
            terms += ["pods that it only observes"] * (spec.mode == "Observe")
        if name in over_own or not own:
            terms += [f"a waitFor of {spec.as_preemptor.wait_for}"] * bool(
                seconds(spec.as_preemptor.wait_for)
            )
            terms += ["victims in its own namespace"] * (spec.as_preemptor.victims_from == "SameNamespace")
        if terms:
            yield f"EvictionPolicy {name}: {', '.join(terms)}"


def moves_in_words(cluster: Cluster, adopted: PriorityClass) -> str:
    """Whether pods may be moved for it, by the policies over its pods, or over all pods if it has none."""
    own = {pod.template for pod in cluster.pods.values() if pod.template.class_name == adopted.name}
    for_all = (
        each for each in cluster.eviction_policies.values() if each.namespaces.empty and each.pods.empty
    )
    general = {each.spec.as_preemptor.moves for each in for_all}
    settings = {terms_of(cluster, each).moves for each in own} or general
    if "Never" in general or settings == {"Never"}:
        return f"No pod will be moved for {adopted.name}: an EvictionPolicy sets asPreemptor.moves: Never."
    when = (
        "before any eviction that loses work"
        if "First" in settings
        else "where nothing else would make room, or a service would lose its last replica"
    )
    return (
        f"Unlike stock preemption, pods may be moved to other nodes for {adopted.name}, {when}. "
        "A Deployment then runs an extra pod for a while, within its maxSurge. "
        "To prevent that, set asPreemptor.moves: Never or asVictim.movable: false in an EvictionPolicy."
    )


def _policies_over(cluster: Cluster, templates: list[Template]) -> set[str]:
    return {name for each in templates for name in terms_of(cluster, each).policies}
