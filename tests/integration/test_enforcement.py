"""`Ready` and the metrics say what the API server really enforces, and one policy cannot hold up another."""

import pytest

from priority_operator.sandbox.install import CONFIGURER, DEPLOY, Replica, start_configurer
from priority_operator.sandbox.objects import pod, priority_policy
from tests.support.kube import until
from tests.support.policies import long_selector

NAME = "priority-operator"


def only(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def ready(scene, name, reason):
    def condition():
        found = scene.get("PriorityPolicy", name).get("status", {}).get("conditions", [{}])[0]
        return found.get("reason") == reason and found

    return until(condition)


def test_a_policy_that_is_too_long_fails_alone(scene):
    scene.classes("p3", "p9")
    here = only(scene.namespace)
    scene.policy(priority_policy("old", namespaceSelector=here, maxPriority=5))
    scene.create(priority_policy("long", namespaceSelector=here | long_selector(150_000), maxPriority=1))
    condition = ready(scene, "long", "TooLong")
    assert condition["status"] == "False"
    assert len(condition["message"]) < 300
    assert scene.metric("unenforced_policies") == 1

    scene.delete("PriorityPolicy", "old")
    until(lambda: scene.admits(pod("probe", "p9")))
    scene.policy(priority_policy("new", namespaceSelector=here, maxPriority=4))
    until(lambda: not scene.admits(pod("probe", "p9")))
    assert scene.admits(pod("probe", "p3"))

    scene.patch("PriorityPolicy", "long", {"spec": {"namespaceSelector": long_selector(95_000)}})
    scene.settled("PriorityPolicy", "long")
    until(lambda: not scene.admits(pod("probe", "p3")))
    until(lambda: scene.metric("unenforced_policies") == 0)


def test_policies_that_together_pass_what_etcd_stores_hold_up_no_short_one(scene):
    scene.classes("p9")
    elsewhere = long_selector(90_000) | only("elsewhere")
    for index in range(12):
        scene.create(priority_policy(f"long-{index:02}", namespaceSelector=elsewhere, maxPriority=1))
    scene.policy(priority_policy("short", namespaceSelector=only(scene.namespace), maxPriority=5))
    until(lambda: not scene.admits(pod("probe", "p9")))
    assert "together" in ready(scene, "long-11", "TooLong")["message"]
    scene.settled("PriorityPolicy", "long-00")


@pytest.fixture
def operated(private):
    scene = private(controllers="")
    scene.operator = Replica(scene.sandbox)
    scene.operator.start()
    scene.classes("p1", "p9")
    return scene


def test_each_missing_part_is_noticed_by_the_policies_that_need_it(operated):
    scene = operated
    scene.create(priority_policy("hard", maxPriority=5), priority_policy("team", defaultClass="p1"))
    scene.policy(priority_policy("soft", mode="Warn", maxPriority=5))
    for kind, name, needing in (
        ("ValidatingAdmissionPolicyBinding", f"{NAME}-enforce", {"hard"}),
        ("ValidatingAdmissionPolicy", f"{NAME}-warn", {"soft"}),
        ("ValidatingAdmissionPolicyBinding", f"{NAME}-warn-workloads", {"hard", "soft"}),
        ("MutatingWebhookConfiguration", NAME, {"team"}),
        ("ValidatingWebhookConfiguration", NAME, set()),
        ("ValidatingAdmissionPolicyBinding", f"{NAME}-limits", set()),
    ):
        scene.delete(kind, name)
        until(lambda: scene.metric("missing_admission_parts") == 1)
        for policy in needing:
            assert f"{kind} {name} is missing" in ready(scene, policy, "AdmissionPartMissing")["message"]
        assert scene.metric("unenforced_policies") == len(needing)

        scene.kubectl("apply", "-f", DEPLOY / "policies.yaml", "-f", DEPLOY / "webhooks.yaml")
        until(lambda: scene.metric("missing_admission_parts") == 0)
        for policy in ("hard", "soft", "team"):
            ready(scene, policy, "Active")

    audit_only = {"spec": {"validationActions": ["Audit"]}}
    scene.patch("ValidatingAdmissionPolicyBinding", f"{NAME}-enforce", audit_only)
    assert "Deny" in ready(scene, "hard", "AdmissionPartMissing")["message"]


def test_changes_that_nobody_writes_to_the_api_server_are_reported_until_they_are(operated):
    scene = operated
    scene.policy(priority_policy("deleted", allowedClasses=[]))
    scene.sandbox.processes.kill(CONFIGURER)
    scene.delete("PriorityPolicy", "deleted")
    scene.create(priority_policy("cap", maxPriority=5), priority_policy("team", defaultClass="p1"))
    for name in ("cap", "team"):
        assert f"{NAME}-admission" in ready(scene, name, "NotEnforced")["message"]
    until(lambda: scene.metric("unenforced_policies") == 3)

    start_configurer(scene.sandbox)
    for name in ("cap", "team"):
        ready(scene, name, "Active")
    until(lambda: scene.admits(pod("probe", "p1")) and not scene.admits(pod("probe", "p9")))
    until(lambda: scene.metric("unenforced_policies") == 0)
