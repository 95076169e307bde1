"""What the manifests grant and withhold; the serving certificate, the chart and monitoring."""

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
from priority_operator.sandbox.install import Replica, keep_pods_out
from priority_operator.sandbox.programs import programs
from tests.support.kube import Kube, Refused, until
from tests.support.plugin import BIN

ROOT = Path(__file__).parents[2]
HOME = "priority-operator"


def test_the_operator_can_do_no_more_to_pods_nodes_and_secrets_than_it_needs(scene):
    def may(request):
        account = f"--as=system:serviceaccount:{HOME}:{HOME}"
        return scene.kubectl("auth", "can-i", *request.split(), account, check=False).stdout.strip() == "yes"

    withheld = ("delete pods", "patch pods", "update pods", "create pods", "patch nodes", "get secrets")
    withheld += (
        f"list secrets -n {HOME}",
        "patch mutatingwebhookconfigurations/other",
        "patch evictionpolicies",
    )
    withheld += ("patch validatingadmissionpolicies/priority-operator-limits", "create priorityclasses")
    assert [each for each in withheld if may(each)] == []
    assert may("create pods --subresource=eviction")


@pytest.mark.parametrize(
    ("kind", "name", "patch"),
    [
        ("Pod", "web/status", {"status": {"phase": "Failed"}}),
        ("Pod", "web/status", {"status": {"startTime": None}}),
        ("Pod", "web/status", {"status": {"podIP": "10.0.0.1"}}),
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


def test_the_deployment_passes_the_restricted_pod_security_standard(scene):
    restricted = scene.new_namespace(**{"pod-security.kubernetes.io/enforce": "restricted"})
    spec = scene.get("Deployment", HOME, HOME)["spec"]["template"]["spec"]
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
    (deployment,) = (each for each in applied["items"] if each["kind"] == "Deployment")
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == "example.com/op:1"


def test_the_certificate_is_renewed_before_it_expires_with_no_failed_request(private):
    scene = private(controllers="")
    expiring = issue(f"{HOME}.{HOME}.svc", timedelta(hours=1))
    scene.patch("Secret", f"{HOME}-tls", {"data": {"current.pem": base64.b64encode(expiring).decode()}}, HOME)
    operator = Replica(scene.sandbox)
    operator.start()
    default = objects.priority_class("default", 1, globalDefault=True)
    until(lambda: scene.admits(default))

    def still_serves_the_old_one():
        assert scene.admits(default), scene.refusal
        return ssl.get_server_certificate((operator.address, 9443)).encode() in expiring

    assert still_serves_the_old_one()
    until(lambda: not still_serves_the_old_one())
    bundle = scene.get("ValidatingWebhookConfiguration", HOME)["webhooks"][0]["clientConfig"]["caBundle"]
    trusting = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
    trusting.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    with trusting.wrap_socket(
        socket.create_connection((operator.address, 9443)), server_hostname=f"{HOME}.{HOME}.svc"
    ):
        assert scene.admits(default)


def test_the_chart_installs_upgrades_and_uninstalls(private):
    scene = private(installed=False)

    def helm(*arguments, check=True):
        command = [programs("kubernetes-helm") / "helm", "--kubeconfig", scene.kubeconfig, *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0 or not check, result.stderr
        return result

    values = [
        "--set=namespace=platform,createNamespace=false,classes.prod.value=1000000,classes.prod.managed=true"
    ]
    values.append("--set=priorityPolicies.cap.maxPriority=1000000")
    assert "replicas" in helm("template", ROOT / "chart", "--set=replicas=two", check=False).stderr
    monitoring = helm(
        "template", ROOT / "chart", "--set=alerts.enabled=true,serviceMonitor.enabled=true"
    ).stdout
    assert {"ServiceMonitor", "PrometheusRule"} <= {
        each["kind"] for each in yaml.safe_load_all(monitoring) if each
    }
    keep_pods_out(scene.sandbox, "platform")
    helm("install", "priority", ROOT / "chart", *values)
    operator = Replica(scene.sandbox, namespace="platform")
    operator.start()
    scene.run("low", "p1", 4, scene.node())
    scene.submit("urgent", "prod", 4)
    record, critical = scene.record("urgent"), objects.pod("probe", "system-node-critical")
    until(lambda: not scene.admits(critical))

    operator.stop()
    rules = scene.get("ValidatingAdmissionPolicy", "priority-operator-enforce")["spec"]
    helm("upgrade", "priority", ROOT / "chart", *values, "--set=image=example.com/op:2,replicas=3")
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
    served = set(re.findall(r"^\w+", scene.operator.fetch("/metrics"), re.M))
    for name in ("alerts.yaml", "dashboard.json"):
        used = set(re.findall(r"priority_operator_\w+", (ROOT / "chart" / "monitoring" / name).read_text()))
        assert len(used) > 5
        assert used <= served
    assert all(json.loads(line)["severity"] for line in scene.operator.log.splitlines())
