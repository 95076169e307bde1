"""Compiles PriorityPolicies to CEL, so that the API server enforces them without the operator."""

import json
from collections.abc import Iterable
from typing import Any

from priority_operator.model.selectors import Requirement
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.policies import PriorityPolicy
from priority_operator.policy.priority import allowance, allows, exempt_namespaces, policies_over

_NAMES_PER_CONDITION = 1000  # of 63 characters each, within CEL's limit on an expression's length
_CONDITION_LIMIT = 60


def literal(value: str | Iterable[str]) -> str:
    """JSON strings and lists are CEL literals, so users' text cannot become code."""
    return json.dumps(value if isinstance(value, str) else sorted(value), ensure_ascii=False)


def pod_rule(cluster: Cluster, policy: PriorityPolicy) -> dict[str, str]:
    """The shipped admission policies define `variables.className`: empty unless the author named a class."""
    tests = []
    if policy.spec.allowed_classes is not None:
        tests.append(f"variables.className in {literal(policy.spec.allowed_classes)}")
    if policy.spec.max_priority is not None:
        tests.append(f"object.spec.?priority.orValue(0) <= {policy.spec.max_priority}")
    return _rule(cluster, policy, " && ".join(tests))


def workload_rule(cluster: Cluster, policy: PriorityPolicy) -> dict[str, str]:
    """A template has no number yet, so the classes are judged here."""
    if policy.spec.allowed_classes is None:
        refused = [
            name for name, each in cluster.classes.items() if not allows(policy.spec, name, each.value)
        ]
        return _rule(cluster, policy, f"!(variables.className in {literal(refused)})")
    values = {name: each.value for name, each in cluster.classes.items()}
    allowed = [
        name for name in policy.spec.allowed_classes if allows(policy.spec, name, values.get(name, -(2**31)))
    ]
    return _rule(cluster, policy, f"variables.className in {literal(allowed)}")


def restricts(policy: PriorityPolicy) -> bool:
    return policy.spec.allowed_classes is not None or policy.spec.max_priority is not None


def _rule(cluster: Cluster, policy: PriorityPolicy, allowed: str) -> dict[str, str]:
    always_allowed = ["", *([cluster.global_default.name] if cluster.global_default else [])]
    selected = " && ".join(map(_label_test, policy.namespaces.requirements)) or "true"
    return {
        "expression": f"variables.className in {literal(always_allowed)} || !({selected}) || ({allowed})",
        "message": allowance(policy),
        "messageExpression": f"{literal(allowance(policy) + ', not the class ')} + variables.className",
        "reason": "Forbidden",
    }


def _label_test(requirement: Requirement) -> str:
    key, labels = literal(requirement.key), "namespaceObject.metadata.labels"
    test = f"{key} in {labels}"
    if requirement.values:
        test += f" && {labels}[{key}] in {literal(requirement.values)}"
    return f"({test})" if requirement.operator in ("In", "Exists") else f"!({test})"


def webhook_conditions(cluster: Cluster) -> list[dict[str, Any]]:
    """Spares namespaces without a default class the webhook call.

    They are named rather than the others, so that a namespace made a moment ago is not missed.
    """
    if not any(policy.spec.default_class for policy in cluster.priority_policies.values()):
        expressions = ["false"]
    else:
        spared = sorted(
            name
            for name in cluster.namespaces.keys() - set(exempt_namespaces(cluster))
            if not any(policy.spec.default_class for policy in policies_over(cluster, name))
        )
        groups = [
            spared[start : start + _NAMES_PER_CONDITION]
            for start in range(0, len(spared), _NAMES_PER_CONDITION)
        ]
        expressions = [f"!(request.namespace in {literal(group)})" for group in groups[:_CONDITION_LIMIT]]
    return [
        {"name": f"has-default-class-{index}", "expression": each} for index, each in enumerate(expressions)
    ]
