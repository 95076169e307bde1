"""The serving certificate, the chart and monitoring."""

import base64
import json
import re
import socket
import ssl
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from priority_operator.controller.admission.certificates import issue
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import CONFIGURER, DEPLOY, Replica, keep_pods_out, start_configurer
from tests.support.helm import CHART, Helm
from tests.support.kube import until
from tests.support.plugin import BIN

ROOT = Path(__file__).parents[2]
HOME = "priority-operator"


@pytest.mark.parametrize("name", [HOME, f"{HOME}-admission"])
def test_the_deployments_pass_the_restricted_pod_security_standard(scene, name):
    restricted = scene.new_namespace(**{"pod-security.kubernetes.io/enforce": "restricted"})
    spec = scene.get("Deployment", name, HOME)["spec"]["template"]["spec"]
    assert scene.admits(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": restricted}, "spec": spec}
    )
    assert not scene.admits(objects.pod("a", namespace=restricted))


def test_manifests_prints_an_installation_with_the_users_image(scene):
    printed = subprocess.check_output(
        [BIN / "priority-operator", "manifests", "--image", "example.com/op:1"], text=True
    )
    applied = json.loads(
        scene.kubectl("apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=printed).stdout
    )
    pods = [each["spec"]["template"] for each in applied["items"] if each["kind"] == "Deployment"]
    assert [each["spec"]["containers"][0]["image"] for each in pods] == ["example.com/op:1"] * 2


def test_the_certificate_is_renewed_before_it_expires_with_no_failed_request(private):
    scene = private(controllers="")
    expiring = issue(f"{HOME}.{HOME}.svc", timedelta(hours=1))
    scene.patch("Secret", f"{HOME}-tls", {"data": {"current.pem": base64.b64encode(expiring).decode()}}, HOME)
    operator = Replica(scene.sandbox)
    operator.start(configurer=False)
    assert ssl.get_server_certificate((operator.address, 9443)).encode() in expiring
    start_configurer(scene.sandbox)
    default = objects.priority_class("default", 1, globalDefault=True)
    until(lambda: scene.admits(default))

    def still_serves_the_old_one():
        assert scene.admits(default), scene.refusal
        return ssl.get_server_certificate((operator.address, 9443)).encode() in expiring

    until(lambda: not still_serves_the_old_one())
    bundle = scene.get("ValidatingWebhookConfiguration", HOME)["webhooks"][0]["clientConfig"]["caBundle"]
    trusting = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
    trusting.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    with trusting.wrap_socket(
        socket.create_connection((operator.address, 9443)), server_hostname=f"{HOME}.{HOME}.svc"
    ):
        assert scene.admits(default)


def test_wiped_ca_bundles_and_a_wiped_secret_heal(private):
    scene = private(controllers="")
    operator, default = Replica(scene.sandbox), objects.priority_class("default", 1, globalDefault=True)
    operator.start()
    scene.classes("p1")
    scene.policy(objects.priority_policy("team", defaultClass="p1"))

    def both_webhooks_work():
        return scene.admits(default) and scene.admits(objects.pod("probe"))["spec"]["priority"] == 1

    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
        before = scene.get(kind, HOME)["webhooks"]
        scene.patch(kind, HOME, [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}])
        until(lambda kind=kind, before=before: scene.get(kind, HOME)["webhooks"] == before)
    until(both_webhooks_work)

    served = ssl.get_server_certificate((operator.address, 9443))
    scene.patch("Secret", f"{HOME}-tls", {"data": None}, HOME)
    until(lambda: ssl.get_server_certificate((operator.address, 9443)) != served)
    until(both_webhooks_work)


def test_a_secret_that_cannot_be_written_changes_the_ca_bundles_only_once(private):
    scene = private(controllers="")
    role, read_only = (
        f"role/{HOME}-admission",
        '[{"op": "replace", "path": "/rules/0/verbs", "value": ["get"]}]',
    )
    scene.kubectl("patch", role, f"--namespace={HOME}", "--type=json", f"--patch={read_only}")
    start_configurer(scene.sandbox)
    until(lambda: "cannot update" in scene.sandbox.processes.log(CONFIGURER).read_text())
    trusted = scene.get("ValidatingWebhookConfiguration", HOME)["webhooks"]
    scene.kubectl("apply", "-f", DEPLOY / "rbac.yaml")
    Replica(scene.sandbox).start()
    until(lambda: scene.admits(objects.priority_class("default", 1, globalDefault=True)))
    assert scene.get("ValidatingWebhookConfiguration", HOME)["webhooks"] == trusted


def test_the_chart_installs_upgrades_and_uninstalls(private):
    scene = private(installed=False)
    helm = Helm(scene.kubeconfig)
    values = [
        "--set=namespace=platform,createNamespace=false,classes.prod.value=1000000,classes.prod.managed=true"
    ]
    values.append("--set=priorityPolicies.cap.maxPriority=1000000")
    assert "replicas" in helm("template", CHART, "--set=replicas=two", check=False).stderr
    monitoring = helm("template", CHART, "--set=alerts.enabled=true,serviceMonitor.enabled=true").stdout
    assert {"ServiceMonitor", "PrometheusRule"} <= {
        each["kind"] for each in yaml.safe_load_all(monitoring) if each
    }
    keep_pods_out(scene.sandbox, "platform")
    helm("install", "priority", CHART, *values)
    operator = Replica(scene.sandbox, namespace="platform")
    operator.start()
    scene.run("low", "p1", 4, scene.node())
    scene.submit("urgent", "prod", 4)
    record, critical = scene.record("urgent"), objects.pod("probe", "system-node-critical")
    until(lambda: not scene.admits(critical))

    operator.stop()
    rules = scene.get("ValidatingAdmissionPolicy", "priority-operator-enforce")["spec"]
    helm("upgrade", "priority", CHART, *values, "--set=image=example.com/op:2,replicas=3")
    assert scene.get("ValidatingAdmissionPolicy", "priority-operator-enforce")["spec"] == rules
    assert scene.get("ValidatingWebhookConfiguration", HOME)["webhooks"][0]["clientConfig"]["caBundle"]
    assert scene.get("PriorityPolicy", "cap")
    assert scene.records() == [record]

    helm("uninstall", "priority")
    until(
        lambda: (
            scene.admits(critical) and scene.admits(objects.priority_class("default", 1, globalDefault=True))
        )
    )
    assert scene.list("MutatingWebhookConfiguration") == scene.list("ValidatingAdmissionPolicy") == []
    assert scene.records() == [record]


def test_alerts_and_the_dashboard_use_metrics_that_are_really_served(scene):
    scene.run("low", "p1", 4, scene.node())
    scene.submit("urgent", "m6", 4)
    scene.submit("hopeless", "m6", 5)
    scene.record("urgent")
    until(lambda: scene.metric('waiting_pods{reason="Insufficient"}') == 1)
    assert scene.metric('evictions_total{by="Operator"}') >= 1
    scene.deploy("guarded", "p1", 1, ready=False)
    scene.node(cpu=1)
    scene.pdb("guarded", {"app": "guarded"}, healthy=1, minAvailable=1)
    scene.submit("held", "m6", 1)
    until(lambda: "priority_operator_held_back_seconds{" in scene.operator.fetch("/metrics"))
    served = set(re.findall(r"^\w+", scene.operator.fetch("/metrics"), re.M))
    for name in ("alerts.yaml", "dashboard.json"):
        used = set(re.findall(r"priority_operator_\w+", (ROOT / "chart" / "monitoring" / name).read_text()))
        assert len(used) > 5
        assert used <= served
    assert all(json.loads(line)["severity"] for line in scene.operator.log.splitlines())
