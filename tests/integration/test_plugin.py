"""The plugin's commands against a real cluster."""

import json
import re

import pytest
import yaml

from priority_operator.analysis.inputs.documents import read_objects
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import DEPLOY
from tests.support.kube import until
from tests.support.pasted import ACCEPTED, MISTAKES
from tests.support.plugin import answer, plugin, prose
from tests.support.proxy import FaultyApi

ISCSI = {"name": "a", "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:a", "lun": 0}}
MANAGED = "priorityoperator.dev/preemption"
MPI_JOBS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mpijobs.kubeflow.org}
spec:
  group: kubeflow.org
  scope: Namespaced
  names: {kind: MPIJob, plural: mpijobs}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""
# A job that has no pods yet, and a Lease that poses as the operator's.
A_TENANTS_OBJECTS = """
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata: {name: queued, namespace: default}
spec: {mpiReplicaSpecs: {Worker: {template: {spec: {preemptionPolicy: PreemptLowerPriority}}}}}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: priority-operator, namespace: default}
spec: {holderIdentity: me, renewTime: "2999-01-01T00:00:00.000000Z"}
"""


@pytest.fixture
def live(scene, tmp_path):
    return {"KUBECONFIG": scene.kubeconfig, "XDG_STATE_HOME": tmp_path}


def test_lint_and_kubectl_agree_on_what_is_accepted_and_what_it_means(scene):
    dry_run = ("apply", "--dry-run=server", "-o", "json", "-f", "-")
    for text, meaning in ACCEPTED:
        stored, (ours,) = json.loads(scene.kubectl(*dry_run, stdin=text).stdout), read_objects(text)
        assert {key: stored[key] for key in meaning} == {key: ours[key] for key in meaning} == meaning
    for text, *_ in MISTAKES:
        assert scene.kubectl(*dry_run, stdin=text, check=False).returncode, text


def test_lint_live_finds_a_change_that_would_abort_a_release(scene, live):
    scene.classes("p5")
    release = [objects.priority_class("p5", 6, managed=True), objects.pod("web", "p5")]
    findings = answer("lint", "--live", "-", stdin=yaml.safe_dump_all(release), exits=1, **live)["findings"]
    assert [each["rule"] for each in findings] == ["immutable-field"] * 2


def test_audit_reports_a_deleted_class_and_an_added_default_without_the_operator(private, tmp_path):
    scene = private(installed=False)
    scene.node()
    scene.deploy("orphan", "p5", 1)
    scene.deploy("classless", "", 1)
    scene.delete("PriorityClass", "p5")
    scene.create(objects.priority_class("default", 10, globalDefault=True))
    findings = answer("audit", exits=1, KUBECONFIG=scene.kubeconfig)["findings"]
    assert [(each["object"], each["message"]) for each in findings] == [
        ("Deployment/classless", "1 pod: priority 0, but a replacement would get 10"),
        ("Deployment/orphan", "1 pod: class p5 is gone, so replacements will be refused"),
    ]
    for form in ("json", "yaml"):
        saved = scene.kubectl(
            "get", "pods,nodes,priorityclasses,namespaces,pdb,deployments", "-A", "-o", form
        ).stdout
        assert answer("audit", "--snapshot", "-", stdin=saved, exits=1)["findings"] == findings

    live = {"KUBECONFIG": scene.kubeconfig, "XDG_STATE_HOME": tmp_path}
    scene.kubectl("apply", "-f", "-", stdin=MPI_JOBS)
    scene.kubectl("wait", "--for=condition=Established", "crd/mpijobs.kubeflow.org")
    scene.kubectl("apply", "-f", "-", stdin=A_TENANTS_OBJECTS)
    told = plugin("adopt", "default", "--dry-run", exits=1, **live).stderr
    assert "warning: no operator is running" in told
    assert "they set preemptionPolicy: PreemptLowerPriority\n  default/MPIJob/queued" in told
    assert "refused: no operator is running" in plugin("adopt", "default", "--yes", exits=1, **live).stderr
    plugin("adopt", "default", "--yes", "--force", **live)
    assert "PriorityClass/default: it is managed, but no operator" in prose("audit", exits=1, **live)
    scene.kubectl("create", "serviceaccount", "nobody")
    nobody = scene.sandbox.write_kubeconfig(
        "nobody", scene.kubectl("create", "token", "nobody").stdout.strip()
    )
    (line,) = plugin("explain", "x", exits=2, KUBECONFIG=nobody).stderr.splitlines()
    assert "cannot list pods, events in namespace default" in line


def test_explain_and_history_tell_what_happened(scene, live):
    scene.run("db", "p1", 4, scene.node(), labels={"app": "db"}, age=3600)
    scene.run("batch", "p2", 4, scene.node(), age=7200)
    scene.pdb("db", {"app": "db"}, healthy=1, minAvailable=1)
    scene.submit("ours", "m6", 4)
    scene.record("ours")
    scene.submit("theirs", "p6", 4)
    scene.record("theirs", by="Scheduler")

    told = prose("explain", "batch", "-n", scene.namespace, **live)
    assert f"for {scene.namespace}/ours (priority 6)" in told
    totals = answer("history", "--since", "1h", "-n", scene.namespace, **live)["totals"]
    assert [
        (each["by"], each["victims"], round(each["lostWork"]), each["pdbsBroken"]) for each in totals
    ] == [
        ("Operator", 1, 2, 0),
        ("Scheduler", 1, 1, 1),
    ]
    by_workload = prose("history", "--workload", "batch", "--by", "workload", **live)
    assert "Pod/batch" in by_workload
    assert "theirs" not in by_workload
    assert "No preemptions" in plugin("history", "--since", "2999-01-01", **live).stdout


@pytest.mark.parametrize(("class_name", "by"), [("m6", "Operator"), ("p6", "Scheduler")])
def test_explain_and_history_name_a_failed_job_and_its_whole_loss(scene, live, class_name, by):
    scene.classes("p1")
    scene.node(), scene.node()
    scene.create(objects.job(objects.pod("train", "p1", 4, age=3600), parallelism=2, backoffLimit=0))
    until(lambda: len(scene.replicas("train")) == 2)
    job, flags = f"{scene.namespace}/Job/train", ("-n", scene.namespace)
    running = prose("explain", scene.replicas("train")[0]["metadata"]["name"], *flags, **live)
    assert re.search(rf"would lose 2\.0\d node-hours of work\. {job} would fail", running)
    scene.submit("urgent", class_name, 4)
    (victim,) = until(lambda: [each for each in scene.records(by) if each["status"].get("evicted")])[0][
        "spec"
    ]["victims"]
    assert re.search(rf"losing 2\.0\d node-hours\. 1 Job failed: {job}", prose("history", *flags, **live))
    assert re.search(rf"failing {job}, and losing 2\.0", prose("explain", victim["name"], *flags, **live))


def test_history_tells_of_evictions_for_a_surge_and_for_a_pod_that_soon_went(scene, live):
    nodes = [scene.node(2), scene.node(3), scene.node(4)]
    on = [{"nodeSelector": {"kubernetes.io/hostname": each}} for each in nodes]
    scene.deploy("web", "m6", 1, **on[0])
    for index, cpu in enumerate((1, 3, 4)):
        scene.run(f"low-{index}", "p1", cpu, nodes[index])
    scene.submit("stays", "m6", 3, **on[1])
    scene.submit("brief", "p6", 4, **on[2])
    scene.record("stays")
    scene.running("brief")
    scene.record("brief", by="Scheduler")
    scene.delete("Pod", "brief")
    scene.kubectl("-n", scene.namespace, "rollout", "restart", "deployment/web")
    until(lambda: sum("roomNeededUntil" in each["status"] for each in scene.list("Preemption")) == 2)
    told = prose("history", "-n", scene.namespace, **live)
    assert "2 pods went for room that was needed only for minutes" in told
    assert f"surge: {scene.namespace}/Deployment/web, {scene.namespace}/Pod/brief." in told


def test_adopt_and_release_keep_every_other_field(scene, live, tmp_path):
    manifest = objects.priority_class("shop", 500, globalDefault=True, description="«магазин»")
    manifest["metadata"] |= {"labels": {"team": "a"}, "annotations": {"note": "kept"}}
    before = scene.create(manifest)

    def essence():
        stored = scene.get("PriorityClass", "shop")
        return {**stored, "metadata": (stored["metadata"]["labels"], stored["metadata"]["annotations"])}

    original = essence()
    for command in ("adopt", "release"):
        told = plugin(command, "shop", "--dry-run", **live).stdout
        assert told.startswith(f"In context sandbox ({scene.sandbox.server}):")
    printed = yaml.safe_load(plugin("adopt", "shop", "--dry-run", "-o", "yaml", **live).stdout)
    assert (printed["preemptionPolicy"], printed["metadata"]["annotations"][MANAGED]) == ("Never", "managed")
    plugin("lint", "--live", "-", stdin=json.dumps(printed), **live)
    assert "+ preemptionPolicy: Never" in plugin("adopt", "shop", stdin="n\n", exits=2, **live).stdout
    assert scene.get("PriorityClass", "shop") == before

    assert "warning" not in plugin("adopt", "shop", stdin="y\n", **live).stderr
    assert printed["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/force"] == "enabled"
    assert essence() == printed | {"metadata": ({"team": "a"}, {"note": "kept", MANAGED: "managed"})}
    (copy,) = tmp_path.glob("priority-operator/shop-*.yaml")
    assert yaml.safe_load(copy.read_text())["preemptionPolicy"] == "PreemptLowerPriority"
    assert "already managed" in plugin("adopt", "shop", **live).stdout
    plugin("release", "shop", "--yes", **live)
    assert essence() == original


def test_releasing_a_class_that_always_waited_does_not_let_it_preempt(scene, live):
    scene.classes("n5")
    scene.policy(objects.eviction_policy("pause", mode="Observe"))
    assert "pause only observes" in plugin("adopt", "n5", "--yes", **live).stderr
    plugin("release", "n5", "--yes", **live)
    stored = scene.get("PriorityClass", "n5")
    assert (stored["preemptionPolicy"], stored["metadata"].get("annotations")) == ("Never", None)
    assert "system class" in plugin("adopt", "system-node-critical", "--yes", exits=2, **live).stderr


def test_adopt_refuses_where_pods_could_not_be_made_or_nobody_would_preempt(scene, live):
    spelled = {"preemptionPolicy": "PreemptLowerPriority"}
    scene.node(16)
    scene.deploy("spelled", "p5", 1, **spelled)
    scene.deploy("idle", "p5", 1, replicas=0, schedulerName="user-scheduler")
    scene.deploy("fine", "p5", 1, schedulerName="gke.io/optimize-utilization-scheduler")
    scene.deploy(
        "odd", "p5", 1, replicas=0, resourceClaims=[{"name": "a", "resourceClaimName": "a"}], volumes=[ISCSI]
    )
    scene.create(objects.workload("ReplicaSet", objects.pod("unlisted", "p5", **spelled)))
    until(lambda: scene.replicas("unlisted"))
    scene.deploy("db", "p1", 1)
    scene.pdb("db", {"app": "db"}, healthy=1, minAvailable=1)
    scene.policy(objects.eviction_policy("cap", clusterBudget={"maxEvictions": 3, "per": "1h"}))
    before = scene.get("PriorityClass", "p5")

    for flags in (["--yes"], ["--dry-run", "-o", "yaml"]):
        result = plugin("adopt", "p5", *flags, exits=1, **live)
        named = set(re.findall(rf"^  {scene.namespace}/(\S+)$", result.stderr, re.M))
        assert named == {"Deployment/spelled", "Deployment/idle", "Deployment/odd", "ReplicaSet/unlisted"}
        assert "Never" not in result.stdout
    assert scene.get("PriorityClass", "p5") == before
    managed = json.dumps(objects.priority_class("p5", 5, managed=True))
    assert "Deployment/spelled: pods are refused" in prose(
        "lint", "--live", "-", stdin=managed, exits=1, **live
    )

    told = prose("adopt", "p5", "--yes", "--force", **live)
    assert f"allow nothing now: {scene.namespace}/db" in told
    assert "cap: a clusterBudget of 3 evictions per 1h" in told
    until(lambda: not scene.admits(objects.pod("next", "p5", **spelled)))
    findings = answer("audit", "--rule=class-mismatch", "--rule=unknown-scheduler", exits=1, **live)[
        "findings"
    ]
    assert [each["object"] for each in findings] == [
        "Deployment/spelled",
        "ReplicaSet/unlisted",
        "Deployment/idle",
    ]

    scene.deploy("later", "p5", 1, replicas=0, preemptionPolicy="Never")
    assert "Deployment/later" in plugin("release", "p5", "--yes", exits=1, **live).stderr


def test_the_guides_check_finds_a_cronjob_that_has_no_pods_yet(scene, live):
    scene.classes("p5")
    policy = objects.priority_policy("cap", mode="Warn", maxPriority=1)
    assert scene.policy(policy)["violations"] == 0
    plugin("audit", "--rule", "policy-breach", **live)
    job = {"spec": objects.job(objects.pod("nightly", "p5"))["spec"]}
    spec = {"schedule": "0 0 29 2 *", "jobTemplate": job}
    scene.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec})
    assert "CronJob/nightly" in prose("audit", "--rule", "policy-breach", exits=1, **live)


def test_audit_finds_a_policy_that_is_not_in_force(scene, live):
    scene.policy(objects.priority_policy("cap", maxPriority=1))
    rules = ("--rule=admission-part-missing", "--rule=policy-not-enforced")
    plugin("audit", *rules, **live)
    scene.delete("ValidatingAdmissionPolicyBinding", "priority-operator-enforce")
    try:
        findings = answer("audit", *rules, exits=1, **live)["findings"]
    finally:
        scene.kubectl("apply", "-f", DEPLOY / "policies.yaml")
    assert [each["object"] for each in findings] == ["priority-operator-enforce", "PriorityPolicy/cap"]


def test_a_tenant_gets_answers_from_its_own_namespace(scene):
    other, nodes = scene.new_namespace(), [scene.node(), scene.node()]
    scene.run("batch", "p1", 4, nodes[0])
    scene.run("report", "p2", 4, nodes[1])
    scene.submit("secret", "m6", 4, namespace=other)
    scene.event("batch", "Preempted")
    scene.running("secret", other)
    scene.submit("web", "p5", 4)
    scene.running("web")
    scene.submit("huge", "m7", 64)
    scene.refused_for("huge")
    until(lambda: scene.list("Event", fieldSelector="involvedObject.name=report,reason=Preempted"))
    scene.kubectl("-n", scene.namespace, "create", "role", "read", "--verb=list", "--resource=pods,events")
    scene.kubectl(
        "-n",
        scene.namespace,
        "create",
        "rolebinding",
        "read",
        "--role=read",
        "--group=system:serviceaccounts",
    )
    scene.kubectl("-n", scene.namespace, "create", "serviceaccount", "tenant")
    token = scene.kubectl("-n", scene.namespace, "create", "token", "tenant").stdout.strip()
    flags = ("-n", scene.namespace, "--kubeconfig", scene.sandbox.write_kubeconfig("tenant", token))

    told = prose("history", *flags)
    assert told.startswith("Events tell of 2 evicted pods")
    assert "Preempted by pod web" in told
    assert "You cannot list preemptions" in told
    assert "secret" not in told
    gone = answer("explain", "batch", *flags)
    assert (gone["state"], [each["by"] for each in gone["events"]]) == ("Gone", ["Operator"])
    assert "nodes" in gone["unseen"]
    assert "NotPreempting" in prose("explain", "huge", *flags, exits=1)
    for command in (["audit"], ["simulate", "--each-node"], ["history", "-A"], ["adopt", "p5"]):
        (line,) = plugin(*command, *flags[2:], exits=2).stderr.splitlines()
        assert re.search("cannot (list|get) ", line)


def test_adopt_restores_the_class_when_the_new_one_is_refused(scene, live):
    scene.classes("p5")
    token = json.loads(scene.sandbox.kubeconfig.read_text())["users"][0]["user"]["token"]
    with FaultyApi(scene.sandbox) as api:
        api.inject("POST", "dryRun")
        api.inject("POST", "/priorityclasses", status=403)
        flaky = scene.sandbox.write_kubeconfig("flaky", token, api.url)
        assert "was restored" in plugin("adopt", "p5", "--yes", "--kubeconfig", flaky, exits=2, **live).stderr
    assert scene.get("PriorityClass", "p5")["preemptionPolicy"] == "PreemptLowerPriority"
