"""Which rules are kept out of the admission policies, and which stay in."""

import json

from priority_operator.policy import cel
from priority_operator.policy.admission import ENFORCE, WARN, Admission, AdmissionObject
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox.objects import priority_policy
from tests.support.policies import long_selector


def cluster_with(*policies):
    cluster = Cluster()
    for each in policies:
        cluster.priority_policies.put(cluster.priority_policies.read(json.dumps(each).encode()))
    return cluster


def test_a_policy_that_grows_too_long_keeps_its_last_rule_unless_its_mode_changed():
    before = cel.compile_policies(cluster_with(priority_policy("cap", maxPriority=5)), Admission())
    admission, stored = Admission(), AdmissionObject()
    admission.policies[ENFORCE] = AdmissionObject(
        spec=type(stored.spec)(validations=tuple(before.rules[ENFORCE].values()))
    )
    grown = {"namespaceSelector": long_selector(150_000), "maxPriority": 5}

    after = cel.compile_policies(cluster_with(priority_policy("cap", **grown)), admission)
    assert (list(after.too_long), after.rules[ENFORCE]) == (["cap"], before.rules[ENFORCE])

    relaxed = cel.compile_policies(cluster_with(priority_policy("cap", mode="Warn", **grown)), admission)
    assert relaxed.rules[ENFORCE] == relaxed.rules[WARN] == {}


def test_a_long_selector_is_no_problem_for_a_policy_that_needs_no_rule():
    policy = priority_policy("team", namespaceSelector=long_selector(250_000), defaultClass="low")
    assert cel.too_long(cluster_with(policy)) == {}
