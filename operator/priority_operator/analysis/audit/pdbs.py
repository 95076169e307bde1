"""PodDisruptionBudgets that allow nothing, and those that stock preemption could break."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from priority_operator.analysis.checks.findings import Finding
from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.analysis.inputs.manifests import dig
from priority_operator.model.arrays import Mask
from priority_operator.model.objects import PriorityClass
from priority_operator.model.pods import Pod, Template, read_pod
from priority_operator.planner.reasons import abridged, counted
from priority_operator.planner.rules.node import suitable
from priority_operator.policy.priority import class_on_admission

_NODE_RULES = ("nodeSelector", "affinity", "tolerations")


def pdb_risks(inventory: Inventory) -> Iterator[Finding]:
    cluster = inventory.cluster
    by_template, covered = defaultdict[Template, list[Pod]](list), defaultdict[str, list[Pod]](list)
    for pod in cluster.pods.values():
        if not pod.finished:
            by_template[pod.template].append(pod)
    for template, pods in by_template.items():
        for pdb in cluster.pdb_index.over(template):
            covered[pdb.key] += pods
    threats = _preempting_classes(inventory, list(by_template)) if covered else []

    for key, pods in covered.items():
        pdb, slots = cluster.pdbs[key], cluster.node_table.slots
        namespace, name, status = pdb.metadata.namespace, f"PodDisruptionBudget/{pdb.name}", pdb.status
        if status.desired_healthy >= status.expected_pods > 0:
            message = f"it needs {status.desired_healthy} healthy of {counted(status.expected_pods, 'pod')}"
            fix = "add a replica, or allow one to be unavailable"
            yield Finding("pdb-never-allows", message, fix, namespace=namespace, object=name)
        names, exposed = [], set[str]()
        for threat, nodes in threats:
            lower = (each for each in pods if each.priority < threat.value)
            if keys := {each.key for each in lower if each.node not in slots or nodes[slots[each.node]]}:
                names.append(threat.name)
                exposed |= keys
        if names:
            message = (
                f"stock preemption could delete {counted(len(exposed), 'pod')} for {abridged(tuple(names))}"
            )
            yield Finding(
                "pdb-exposed", message, f"kubectl priority adopt {names[0]}", namespace=namespace, object=name
            )


def _preempting_classes(inventory: Inventory, running: list[Template]) -> list[tuple[PriorityClass, Mask]]:
    """The highest first, each with the nodes that suit its workloads. An unused one may go anywhere."""
    cluster, table = inventory.cluster, inventory.cluster.node_table
    placements = {(each.class_name, each.placement) for each in running}
    for id, request, template in inventory.pod_sources():
        if inventory.is_listed(id) and (
            given := class_on_admission(cluster, id.namespace, request.class_name)
        ):
            rules = {key: value for key, value in dig(template, "spec").items() if key in _NODE_RULES}
            with suppress(ValueError):  # a custom resource may hold a template of which no pod can be made
                placements.add(
                    (given.name, read_pod(msgspec.json.encode({"spec": rules})).template.placement)
                )
    reach: dict[str, Mask] = {}
    for name, placement in placements:
        reach[name] = suitable(table, placement) | reach.get(name, False)
    # The system classes outrank everything and cannot be adopted, so naming them would say nothing.
    classes = [
        each
        for each in cluster.classes.values()
        if each.preemption_policy != "Never" and not each.name.startswith("system-")
    ]
    return [
        (each, reach.get(each.name, table.present)) for each in sorted(classes, key=lambda each: -each.value)
    ]
