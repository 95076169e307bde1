"""Who may use which class, and which class a pod gets by default."""

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import CONFIGURER, DEPLOY, Replica
from priority_operator.sandbox.objects import pod, priority_class, priority_policy
from tests.support.kube import until


def here(scene):
    return {"matchLabels": {"kubernetes.io/metadata.name": scene.namespace}}


def class_given(scene, manifest=None):
    return scene.admits(manifest or pod("probe"))["spec"].get("priorityClassName")


@pytest.mark.portable
def test_a_class_outside_the_policy_is_refused_naming_what_is_allowed(scene):
    scene.classes("p1", "p2", "p500")
    scene.policy(
        priority_policy(
            "limits", namespaceSelector=here(scene), allowedClasses=["p1", "p500"], maxPriority=100
        )
    )
    until(lambda: not scene.admits(pod("probe", "p2")))
    assert "PriorityPolicy limits allows the classes p1, p500 with a priority of at most 100" in scene.refusal
    assert not scene.admits(pod("probe", "p500"))
    assert scene.admits(pod("probe", "p1"))
    assert scene.admits(pod("probe"))
    assert scene.admits(pod("probe", "p2", namespace=scene.new_namespace()))


def test_the_restriction_holds_while_the_operator_is_down_and_across_another_apply(private):
    """XenitAB/terraform-modules#216"""
    scene = private(controllers="")
    operator, critical = Replica(scene.sandbox), pod("probe", "system-cluster-critical")
    operator.start()
    scene.classes("p1")
    scene.policy(priority_policy("low-only", allowedClasses=["p1"], defaultClass="p1"))
    until(lambda: not scene.admits(critical))
    assert operator.stop() == 0
    configurer = scene.sandbox.processes.running[CONFIGURER]
    configurer.terminate()
    assert configurer.wait(30) == 0
    generation = scene.get("ValidatingAdmissionPolicy", "priority-operator-enforce")["metadata"]["generation"]
    webhooks = scene.get("MutatingWebhookConfiguration", "priority-operator")["webhooks"]
    secret = scene.get("Secret", "priority-operator-tls", "priority-operator")["data"]
    for flags in ([], ["--server-side"]):
        scene.kubectl("apply", "-k", DEPLOY, *flags)
        assert (
            scene.get("ValidatingAdmissionPolicy", "priority-operator-enforce")["metadata"]["generation"]
            == generation
        )
        assert scene.get("MutatingWebhookConfiguration", "priority-operator")["webhooks"] == webhooks
        assert scene.get("Secret", "priority-operator-tls", "priority-operator")["data"] == secret

    assert not scene.admits(critical)
    assert "allows the classes p1" in scene.refusal
    assert scene.admits(pod("probe"))
    assert scene.admits(pod("probe", "system-cluster-critical", namespace="kube-system"))
    assert scene.admits(priority_class("ordinary", 5))
    assert not scene.admits(priority_class("default", 5, globalDefault=True))

    scene.kubectl("delete", "-k", DEPLOY, "--wait=false")
    until(lambda: scene.admits(critical) and scene.admits(priority_class("default", 5, globalDefault=True)))


def test_no_trick_with_managed_fields_passes_a_named_class_off_as_a_default(scene):
    scene.classes("p9")
    scene.policy(priority_policy("none", allowedClasses=[]))
    until(lambda: not scene.admits(pod("probe", "p9")))
    entry = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    for claimed in (
        [{}],
        [],
        [entry | {"fieldsV1": {"f:spec": {"f:containers": {}}}}],
        [entry | {"fieldsV1": {}}],
    ):
        manifest = pod("probe", "p9")
        manifest["metadata"]["managedFields"] = claimed
        assert not scene.admits(manifest), claimed
    twice_named = pod("probe", "p9")
    twice_named["spec"]["containers"][0]["env"] = [{"name": "A"}, {"name": "A"}]
    assert not scene.admits(twice_named)


def test_warn_admits_with_a_warning(scene):
    scene.classes("p9")
    scene.policy(priority_policy("soft", mode="Warn", maxPriority=5))
    until(lambda: scene.admits(pod("probe", "p9")) and "PriorityPolicy soft allows" in scene.warnings)


def test_a_workload_whose_pods_would_be_refused_warns_at_once(scene):
    scene.classes("p1", "p9")
    scene.policy(priority_policy("cap", maxPriority=5))

    def workloads(class_name):
        template = pod("work", class_name)
        job = {"template": {"spec": template["spec"] | {"restartPolicy": "Never"}}}
        batch = {"apiVersion": "batch/v1", "metadata": {"name": "work"}}
        yield from (objects.workload(kind, template) for kind in ("Deployment", "StatefulSet", "DaemonSet"))
        yield batch | {"kind": "Job", "spec": job}
        yield batch | {"kind": "CronJob", "spec": {"schedule": "@daily", "jobTemplate": {"spec": job}}}

    for manifest in workloads("p9"):
        until(lambda manifest=manifest: scene.admits(manifest) and "PriorityPolicy cap" in scene.warnings)
    for manifest in (*workloads("p1"), *workloads("")):
        assert scene.admits(manifest)
        assert not scene.warnings


def test_the_global_default_is_never_refused_and_the_status_says_so(scene):
    scene.policy(priority_policy("cap", maxPriority=5))
    scene.create(priority_class("everyone", 100, globalDefault=True))
    until(lambda: class_given(scene) == "everyone")  # and no refusal on the way
    until(lambda: scene.admits(pod("probe", "everyone")))
    until(
        lambda: scene.settled("PriorityPolicy", "cap")["conditions"][0]["reason"] == "GlobalDefaultExceedsMax"
    )


def test_a_change_of_namespace_labels_brings_a_policy_to_bear(scene):
    scene.classes("p1", "p9")
    selector = {
        "matchExpressions": [{"key": "example.com/tier", "operator": "In", "values": ["dev", "test"]}]
    }
    scene.policy(priority_policy("dev", namespaceSelector=selector, maxPriority=5, defaultClass="p1"))
    assert scene.admits(pod("probe", "p9"))
    assert class_given(scene) is None
    scene.patch("Namespace", scene.namespace, {"metadata": {"labels": {"example.com/tier": "dev"}}})
    until(lambda: not scene.admits(pod("probe", "p9")) and class_given(scene) == "p1")


def test_running_pods_that_break_a_policy_are_counted_and_left_in_peace(scene):
    node = scene.node(cpu=4)
    scene.run("early", "p9", 2, node)
    scene.run("low", "p1", 2, node)
    scene.submit("queued", "m9", 2, schedulingGates=[{"name": "example.com/gate"}])
    assert (
        scene.policy(priority_policy("cap", namespaceSelector=here(scene), maxPriority=5))["violations"] == 1
    )
    scene.patch("Pod", "queued", {"spec": {"schedulingGates": None}})
    scene.refused_for("queued", "breaks a PriorityPolicy")
    assert scene.survivors() == {"early", "low"}
    scene.patch("Pod", "early", {"metadata": {"labels": {"still": "editable"}}})
    scene.delete("Pod", "early")


@pytest.mark.portable
def test_a_default_class_overrides_the_global_one_but_not_an_explicit_class(scene):
    scene.classes("m3", "p9")
    scene.create(priority_class("everyone", 100, globalDefault=True))
    scene.policy(priority_policy("team", namespaceSelector={"matchLabels": {"team": "a"}}, defaultClass="m3"))
    scene.namespace = scene.new_namespace(team="a")
    until(lambda: class_given(scene) == "m3")
    generated = pod("") | {"metadata": {"generateName": "web-"}}
    spec = scene.admits(generated)["spec"]
    assert (spec["priorityClassName"], spec["priority"], spec["preemptionPolicy"]) == ("m3", 3, "Never")
    assert class_given(scene, pod("probe", "p9")) == "p9"
    assert class_given(scene, pod("probe", "everyone")) == "everyone"
    assert class_given(scene, pod("probe", namespace=scene.new_namespace())) == "everyone"
    assert class_given(scene, pod("probe", namespace=scene.new_namespace(team="a"))) == "m3"


def test_a_missing_or_disputed_default_class_still_admits_pods(scene):
    status = scene.policy(priority_policy("first", defaultClass="p7"), ready="False")
    assert status["conditions"][0]["reason"] == "DefaultClassMissing"
    assert class_given(scene) is None
    scene.classes("p7", "p3")
    scene.settled("PriorityPolicy", "first")
    scene.policy(priority_policy("second", defaultClass="p3"))
    until(lambda: class_given(scene) == "p3")
    assert (
        "p3 is applied, not p7"
        in scene.settled("PriorityPolicy", "first", "False")["conditions"][0]["message"]
    )


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        (priority_policy("bad", mode="enforce"), 'spec.mode: Unsupported value: "enforce"'),
        (
            priority_policy("bad", allowedClasses=["a"], defaultClass="b"),
            "add the default class to allowedClasses",
        ),
        (priority_policy("bad", allowedClasses=['a"] || true']), "write a PriorityClass name"),
        (priority_policy("bad", maxPriorty=1), 'unknown field "spec.maxPriorty"'),
        (priority_policy("bad", namespaceSelector={"matchLabels": {"a b": "c"}}), "write a label key"),
        (objects.eviction_policy("bad", asVictim={"minRunTime": "30 minutes"}), "such as 90s, 30m or 1h30m"),
        (objects.eviction_policy("bad", budget={"per": "0s"}), "spec.budget.per"),
        (
            objects.eviction_policy(
                "bad", podSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}
            ),
            "list values",
        ),
    ],
)
def test_a_bad_policy_is_refused_with_the_field_and_the_fix(scene, manifest, complaint):
    assert complaint in scene.apply(manifest, check=False).stderr


def test_the_kinds_explain_themselves(scene):
    assert "autoscaler" in scene.kubectl("explain", "epol.spec.asPreemptor.waitFor").stdout
    scene.apply(
        {
            "apiVersion": "priorityoperator.dev/v1alpha1",
            "kind": "PriorityPolicy",
            "metadata": {"name": "bare"},
        }
    )
    scene.kubectl("wait", "--for=condition=Ready", "ppol/bare")
    assert {"bare", "Enforce", "True"} <= set(scene.kubectl("get", "ppol").stdout.split())
