"""What the manifests grant each of the two processes, and what they withhold."""

import json
import subprocess

import pytest
import yaml

from priority_operator.policy.cluster import Cluster
from priority_operator.policy.place_holders import holder_manifest
from priority_operator.sandbox import devices
from priority_operator.sandbox.install import CONFIGURER, Replica
from tests.support.devices import needs_devices
from tests.support.helm import named, rendered
from tests.support.kube import Kube, Refused, until
from tests.support.moves import service
from tests.support.plugin import BIN

HOME = "priority-operator"
OPAQUE = {"opaque": {"driver": devices.DRIVER, "parameters": {}}}
TARGET = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByOperator"}


def granted(scene, account, *requests):
    def may(request):
        user = f"--as=system:serviceaccount:{HOME}:{account}"
        return scene.kubectl("auth", "can-i", *request.split(), user, check=False).stdout.strip() == "yes"

    return list(filter(may, requests))


def manifests(*flags):
    command = [BIN / "priority-operator", "manifests", "--image=example.com/op:1", *flags]
    return list(yaml.safe_load_all(subprocess.check_output(command, text=True)))


def test_the_operator_can_do_no_more_to_pods_nodes_and_secrets_than_it_needs(scene):
    withheld = ("delete pods", "patch pods", "update pods", "create pods", "patch nodes", "get secrets")
    withheld += (
        f"list secrets -n {HOME}",
        f"update secrets/{HOME}-tls -n {HOME}",
        f"create leases -n {HOME}",
    )
    withheld += ("patch evictionpolicies", "create priorityclasses")
    withheld += (
        "update resourceclaims --subresource=status",
        "patch resourceslices",
        "patch deviceclasses/gpu",
    )
    eviction = "create pods --subresource=eviction"
    assert granted(scene, HOME, *withheld, eviction) == [eviction]


def test_the_operator_can_only_read_admission_objects(scene):
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": HOME},
    }
    reply = Kube(scene.operator.kubeconfig, scene.sandbox.programs / "kubectl").kubectl(
        "create", "--validate=false", "--output=json", "-f", "-", stdin=json.dumps(review)
    )
    rules = json.loads(reply.stdout)["status"]["resourceRules"]
    on_admission = [each for each in rules if {"admissionregistration.k8s.io", "*"} & set(each["apiGroups"])]
    assert {verb for each in on_admission for verb in each["verbs"]} == {"list", "watch"}


def test_the_configurer_reads_no_pods_and_writes_only_its_own_objects(scene):
    withheld = ("get pods", "list pods", "watch pods", "create pods --subresource=eviction", "get secrets")
    withheld += ("patch mutatingwebhookconfigurations/other", "create mutatingwebhookconfigurations")
    withheld += (f"patch validatingadmissionpolicies/{HOME}-limits", "patch prioritypolicies")
    own = f"patch mutatingwebhookconfigurations/{HOME}"
    assert granted(scene, f"{HOME}-admission", *withheld, own) == [own]
    log = scene.sandbox.processes.log(CONFIGURER).read_text()
    assert {json.loads(line)["severity"] for line in log.splitlines()} <= {"info", "warn"}
    assert "forbidden" not in log


def test_no_service_leads_to_the_configurer():
    shipped = manifests()
    pod = named(shipped, "Deployment", f"{HOME}-admission")["spec"]["template"]
    (service,) = (each for each in shipped if each["kind"] == "Service")
    assert not service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert pod["spec"]["serviceAccountName"] == f"{HOME}-admission"


@pytest.mark.parametrize(
    ("kind", "name", "patch"),
    [
        ("Pod", "web/status", {"status": {"phase": "Failed"}}),
        ("Pod", "web/status", {"status": {"startTime": None}}),
        ("Pod", "web/status", {"status": {"podIP": "10.0.0.1"}}),
        ("Pod", "web/status", {"status": {"conditions": None}}),
        ("Pod", "web/status", [{"op": "add", "path": "/status/conditions/-", "value": TARGET}]),
        ("Pod", "web/status", {"metadata": {"labels": {"app": "other"}}}),
        ("PriorityClass", "p1", {"globalDefault": True}),
        (
            "PriorityClass",
            "p1",
            {"metadata": {"annotations": {"priorityoperator.dev/preemption": "managed"}}},
        ),
    ],
)
def test_admission_limits_the_operator_to_the_fields_it_needs(scene, kind, name, patch):
    scene.run("web", "p1", 1, scene.node())
    with pytest.raises(Refused, match="priority-operator-limits"):
        Kube(scene.operator.kubeconfig).patch(kind, name, patch, scene.namespace)


def test_of_a_pods_labels_it_may_only_add_and_remove_the_mark_of_a_move(scene):
    node = scene.node()
    (pod,) = service(scene, "web")
    revision = scene.get("Pod", pod)["metadata"]["labels"]["pod-template-hash"]
    scene.run("bare", "p1", 1, node, labels={"pod-template-hash": revision})
    operator = Kube(scene.operator.kubeconfig)

    def may_set(name, **labels):
        labels = {key.replace("_", "-"): value for key, value in labels.items()}
        body, merge = {"metadata": {"labels": labels}}, "application/merge-patch+json"
        try:
            return operator.request(
                "PATCH", "Pod", f"{name}/status", scene.namespace, body, merge, dryRun="All"
            )
        except Refused as refused:
            assert "priority-operator-limits" in str(refused)
            return None

    assert may_set(pod, pod_template_hash=f"{revision}.moving")
    assert not may_set("bare", pod_template_hash=f"{revision}.moving")
    for value in ("other", "other.moving", None):
        assert not may_set(pod, pod_template_hash=value)
    for others in ({"app": "other"}, {"app": None}, {"app": None, "new": "web"}, {"new": "label"}):
        assert not may_set(pod, pod_template_hash=f"{revision}.moving", **others)


def test_the_only_pods_that_it_may_create_can_never_run(scene):
    operator = Kube(scene.operator.kubeconfig)
    moved = Cluster().pods.read(json.dumps(scene.submit("web", "p1", 100)).encode())

    def create(metadata=None, **spec):
        holder = holder_manifest(Cluster(), moved, against_equals=True)
        holder["metadata"] |= {"namespace": HOME, **(metadata or {})}
        holder["spec"] |= spec
        return operator.create(holder, dryRun="All")

    assert create()
    owner = {"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "a"}
    for change in (
        {"schedulingGates": None},
        {"automountServiceAccountToken": None},
        {"metadata": {"name": "another"}},
        {"metadata": {"labels": {"app.kubernetes.io/name": HOME}}},
        {"metadata": {"ownerReferences": [owner]}},
    ):
        with pytest.raises(Refused, match="priority-operator-place-holders"):
            create(**change)
    with pytest.raises(Refused, match="cannot create"):
        create({"namespace": scene.namespace})
    assert not granted(scene, HOME, *(f"{verb} pods -n {HOME}" for verb in ("patch", "update", "delete")))


@needs_devices
def test_its_one_device_class_can_select_and_serve_nothing(scene):
    operator = Kube(scene.operator.kubeconfig)

    def apply(name, **spec):
        body = devices.device_class(name, **{"selectors": devices.selectors("false"), **spec})
        return operator.request(
            "PATCH",
            "DeviceClass",
            name,
            None,
            body,
            "application/apply-patch+yaml",
            fieldManager=HOME,
            dryRun="All",
        )

    assert apply(f"{HOME}-wake-up")
    for spec in ({"selectors": devices.selectors("true")}, {"selectors": []}, {"config": [OPAQUE]}):
        with pytest.raises(Refused, match="priority-operator-limits"):
            apply(f"{HOME}-wake-up", **spec)
    with pytest.raises(Refused, match="cannot patch"):
        apply("another")


def test_the_flag_and_the_value_for_pdb_overrides_grant_the_same_one_right():
    plain, by_flag = manifests(), manifests("--allow-pdb-override")
    assert [each for each in by_flag if each not in plain] == [named(by_flag, "ClusterRole")]
    assert named(by_flag, "ClusterRole") == named(rendered(allowPdbOverride=True), "ClusterRole")
    deletion = {"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}
    assert named(by_flag, "ClusterRole")["rules"] == [*named(plain, "ClusterRole")["rules"], deletion]


def test_with_the_right_to_delete_pods_it_may_set_one_condition_on_a_bound_pod(private):
    scene = private(controllers="")
    operator = Kube(Replica(scene.sandbox).kubeconfig)
    scene.run("web", "p1", 1, scene.node())
    scene.submit("waiting", "p1", 100)
    scene.unschedulable("waiting")

    def may_set(pod, *conditions):
        body, strategic = {"status": {"conditions": conditions}}, "application/strategic-merge-patch+json"
        try:
            return operator.request(
                "PATCH", "Pod", f"{pod}/status", scene.namespace, body, strategic, dryRun="All"
            )
        except Refused as refused:
            assert "priority-operator-limits" in str(refused)
            return None

    def grant(*flags):
        scene.kubectl("apply", "-f", "-", stdin=json.dumps(named(manifests(*flags), "ClusterRole")))

    until(lambda: not may_set("web", TARGET))
    grant("--allow-pdb-override")
    until(lambda: may_set("web", TARGET))
    assert not may_set("waiting", TARGET)
    assert not may_set("web", TARGET | {"status": "False"})
    assert not may_set("web", TARGET, {"type": "Ready", "status": "False"})
    assert not may_set("web", TARGET | {"type": "Other"})
    operator.delete("Pod", "web", scene.namespace, dryRun="All")
    grant()
    until(lambda: not may_set("web", TARGET))
