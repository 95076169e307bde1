"""Compiles PriorityPolicies to CEL, so that the API server enforces them without the operator."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from priority_operator.model.selectors import Requirement
from priority_operator.policy.admission import (
    ENFORCE,
    WARN,
    WARN_WORKLOADS,
    Admission,
    MatchCondition,
    Validation,
    Webhook,
)
from priority_operator.policy.classes import LOWEST_VALUE
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.policies import PriorityPolicy
from priority_operator.policy.priority import allowance, allows, exempt_namespaces, policies_over

SHORTEN = "select namespaces by a label that they share, or list fewer classes"
_LONGEST_EXPRESSION = 100_000  # CEL's own limit, in characters
_BYTES_PER_OBJECT = 1_000_000  # etcd stores 1.5 MiB by default
_NAMES_PER_CONDITION = 1000  # of 63 characters each, they fit one expression
_CONDITION_LIMIT = _BYTES_PER_OBJECT // (_NAMES_PER_CONDITION * 67)
_CONDITION_PREFIX = "has-default-class-"
_UNLESS_IN = "!(request.namespace in "
_NEVER = "false"


class Compiled(NamedTuple):
    rules: dict[str, dict[str, Validation]]  # by admission policy, then by PriorityPolicy
    too_long: dict[str, str]  # the cause, by PriorityPolicy


def compile_policies(cluster: Cluster, admission: Admission) -> Compiled:
    """The API server takes an admission policy whole or not at all, so a rule that it would refuse stays out.

    A policy that can no longer be read, or has grown too long, keeps the rule it had.
    """
    compiled = Compiled({}, {})
    for part in (ENFORCE, WARN, WARN_WORKLOADS):
        stored = by_policy(admission.validations(part))
        rules = {
            name: stored[name]
            for name, each in cluster.priority_policies.items()
            if each.problem and name in stored
        }
        for name, rule in _rules_for(cluster, part):
            if (length := len(rule.expression)) <= _LONGEST_EXPRESSION:
                rules[name] = rule
                continue
            compiled.too_long.setdefault(
                name,
                f"its admission rule has {length:,} characters; the limit is {_LONGEST_EXPRESSION:,}",
            )
            if name in stored:
                rules[name] = stored[name]
        room = _BYTES_PER_OBJECT
        for size, name in sorted((len(msgspec.json.encode(rule)), name) for name, rule in rules.items()):
            if (room := room - size) < 0:
                del rules[name]
                compiled.too_long.setdefault(
                    name,
                    f"all rules together pass {_BYTES_PER_OBJECT:,} bytes, and its own is among the longest",
                )
        compiled.rules[part] = dict(sorted(rules.items()))
    return compiled


def too_long(cluster: Cluster) -> dict[str, str]:
    """Why each PriorityPolicy that is too long to enforce is so."""
    return compile_policies(cluster, Admission()).too_long


def by_policy(validations: Iterable[Validation]) -> dict[str, Validation]:
    """A rule's message names its policy."""
    return {each.message.removeprefix("PriorityPolicy ").partition(" ")[0]: each for each in validations}


def _rules_for(cluster: Cluster, part: str) -> Iterator[tuple[str, Validation]]:
    for name, policy in cluster.priority_policies.items():
        if policy.spec.allowed_classes is None and policy.spec.max_priority is None:
            continue
        if part == WARN_WORKLOADS:
            yield name, _workload_rule(cluster, policy)
        elif (part == ENFORCE) == (policy.spec.mode == "Enforce"):
            yield name, _pod_rule(cluster, policy)


def literal(value: str | Iterable[str]) -> str:
    """JSON strings and lists are CEL literals, so users' text cannot become code."""
    return json.dumps(value if isinstance(value, str) else sorted(value), ensure_ascii=False)


def _pod_rule(cluster: Cluster, policy: PriorityPolicy) -> Validation:
    """The shipped admission policies define `variables.className`: empty unless the author named a class."""
    tests = []
    if policy.spec.allowed_classes is not None:
        tests.append(f"variables.className in {literal(policy.spec.allowed_classes)}")
    if policy.spec.max_priority is not None:
        tests.append(f"object.spec.?priority.orValue(0) <= {policy.spec.max_priority}")
    return _rule(cluster, policy, " && ".join(tests))


def _workload_rule(cluster: Cluster, policy: PriorityPolicy) -> Validation:
    """A template has no number yet, so the classes are judged here."""
    if policy.spec.allowed_classes is None:
        refused = [
            name for name, each in cluster.classes.items() if not allows(policy.spec, name, each.value)
        ]
        return _rule(cluster, policy, f"!(variables.className in {literal(refused)})")
    values = {name: each.value for name, each in cluster.classes.items()}
    allowed = [
        name
        for name in policy.spec.allowed_classes
        if allows(policy.spec, name, values.get(name, LOWEST_VALUE))
    ]
    return _rule(cluster, policy, f"variables.className in {literal(allowed)}")


def _rule(cluster: Cluster, policy: PriorityPolicy, allowed: str) -> Validation:
    always_allowed = ["", *([cluster.global_default.name] if cluster.global_default else [])]
    selected = " && ".join(map(_label_test, policy.namespaces.requirements)) or "true"
    return Validation(
        expression=f"variables.className in {literal(always_allowed)} || !({selected}) || ({allowed})",
        message=allowance(policy),
        message_expression=f"{literal(allowance(policy) + ', not the class ')} + variables.className",
        reason="Forbidden",
    )


def _label_test(requirement: Requirement) -> str:
    key, labels = literal(requirement.key), "namespaceObject.metadata.labels"
    test = f"{key} in {labels}"
    if requirement.values:
        test += f" && {labels}[{key}] in {literal(requirement.values)}"
    return f"({test})" if requirement.operator in ("In", "Exists") else f"!({test})"


def webhook_conditions(cluster: Cluster, webhook: Webhook) -> tuple[MatchCondition, ...]:
    """The shipped conditions, and more that spare namespaces without a default class the webhook call.

    They are named rather than the others, so that a namespace made a moment ago is not missed.
    """
    if not any(policy.spec.default_class for policy in cluster.priority_policies.values()):
        expressions = [_NEVER]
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
        expressions = [f"{_UNLESS_IN}{literal(group)})" for group in groups[:_CONDITION_LIMIT]]
    shipped = (each for each in webhook.match_conditions if not each.name.startswith(_CONDITION_PREFIX))
    added = (MatchCondition(f"{_CONDITION_PREFIX}{index}", each) for index, each in enumerate(expressions))
    return *shipped, *added


def skipped_namespaces(cluster: Cluster, webhook: Webhook) -> set[str]:
    """Reads back what `webhook_conditions` wrote. A condition in any other form may skip them all."""
    skipped: set[str] = set()
    for each in webhook.match_conditions:
        if each.name.startswith(_CONDITION_PREFIX):
            try:
                skipped |= msgspec.json.decode(each.expression.removeprefix(_UNLESS_IN)[:-1], type=set[str])
            except msgspec.DecodeError:
                return set(cluster.namespaces)
    return skipped
