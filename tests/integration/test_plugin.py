"""The plugin's commands against a real cluster."""

import json

import pytest
import yaml

from priority_operator.analysis.documents import read_objects
from priority_operator.sandbox import objects
from tests.support.kube import until
from tests.support.pasted import ACCEPTED, MISTAKES
from tests.support.plugin import answer, plugin
from tests.support.proxy import FaultyApi

MANAGED = "priorityoperator.dev/preemption"


@pytest.fixture
def live(scene, tmp_path):
    return {"KUBECONFIG": scene.kubeconfig, "XDG_STATE_HOME": tmp_path}


def test_lint_and_kubectl_agree_on_what_is_accepted_and_what_it_means(scene):
    dry_run = ("apply", "--dry-run=server", "-o", "json", "-f", "-")
    for text, meaning in ACCEPTED:
        stored, (ours,) = json.loads(scene.kubectl(*dry_run, stdin=text).stdout), read_objects(text)
        assert {key: stored[key] for key in meaning} == {key: ours[key] for key in meaning} == meaning
    for text, *_ in MISTAKES[:-1]:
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

    warned = plugin("adopt", "default", "--dry-run", KUBECONFIG=scene.kubeconfig).stderr
    assert "no operator is running" in warned
    scene.kubectl("create", "serviceaccount", "nobody")
    nobody = scene.sandbox.write_kubeconfig(
        "nobody", scene.kubectl("create", "token", "nobody").stdout.strip()
    )
    (line,) = plugin("explain", "x", exits=2, KUBECONFIG=nobody).stderr.splitlines()
    assert "cannot list" in line


def test_explain_and_history_tell_what_happened(scene, live):
    scene.run("db", "p1", 4, scene.node(), labels={"app": "db"}, age=3600)
    scene.run("batch", "p2", 4, scene.node(), age=7200)
    scene.pdb("db", {"app": "db"}, healthy=1, minAvailable=1)
    scene.submit("ours", "m6", 4)
    scene.record("ours")
    scene.submit("theirs", "p6", 4)
    scene.record("theirs", by="Scheduler")

    told = plugin("explain", "batch", "-n", scene.namespace, **live).stdout
    assert f"for {scene.namespace}/ours (priority 6)" in told
    totals = answer("history", "--since", "1h", "-n", scene.namespace, **live)["totals"]
    assert [
        (each["by"], each["victims"], round(each["lostWork"]), each["pdbsBroken"]) for each in totals
    ] == [
        ("Operator", 1, 2, 0),
        ("Scheduler", 1, 1, 1),
    ]
    by_workload = plugin("history", "--workload", "batch", "--by", "workload", **live).stdout
    assert "Pod/batch" in by_workload
    assert "theirs" not in by_workload
    assert "No preemptions" in plugin("history", "--since", "2999-01-01", **live).stdout


def test_simulate_foretells_what_the_cluster_then_does(scene, live):
    nodes = [scene.node(cpu=4) for _ in range(4)]
    # With pods of one size, the outcome does not hang on how the scheduler breaks ties.
    for name, class_name, count in (
        ("prod", "m900", 6),
        ("stock", "p500", 2),
        ("db", "p20", 5),
        ("dev", "p10", 3),
    ):
        scene.deploy(name, class_name, 1, count)
    scene.pdb("db", {"app": "db"}, healthy=5, minAvailable=1)
    new = objects.workload("Deployment", objects.pod("new", "m900", 1, namespace=scene.namespace), replicas=1)
    lost = max(nodes, key=[pod["spec"]["nodeName"] for pod in scene.replicas("prod")].count)

    expected = []  # a simulation leaves out the pods that are Pending already
    for arguments, event in (
        (["-f", "-"], lambda: scene.create(new)),
        (["--lose-node", lost], lambda: scene.lose_node(lost)),
    ):
        foretold = answer("simulate", *arguments, stdin=json.dumps(new), exits=1, **live)["pods"]
        expected += sorted(
            each["pod"].split("/")[1].split("-")[0] for each in foretold if each["outcome"] == "Pending"
        )
        event()

        def stranded():
            scene.nudge_the_scheduler()
            waiting = scene.list("Pod", fieldSelector="spec.nodeName=")
            settled = len(scene.list("Pod")) == 17 and len(scene.survivors()) + len(waiting) == 17
            return settled and sorted(pod["metadata"]["labels"]["app"] for pod in waiting)

        until(lambda expected=expected: stranded() == sorted(expected))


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
    assert "+ preemptionPolicy: Never" in plugin("adopt", "shop", stdin="n\n", exits=2, **live).stdout
    assert scene.get("PriorityClass", "shop") == before

    assert "warning" not in plugin("adopt", "shop", stdin="y\n", **live).stderr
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


def test_adopt_restores_the_class_when_the_new_one_is_refused(scene, live):
    scene.classes("p5")
    token = json.loads(scene.sandbox.kubeconfig.read_text())["users"][0]["user"]["token"]
    with FaultyApi(scene.sandbox) as api:
        api.inject("POST", "dryRun")
        api.inject("POST", "/priorityclasses", status=403)
        flaky = scene.sandbox.write_kubeconfig("flaky", token, api.url)
        assert "was restored" in plugin("adopt", "p5", "--yes", "--kubeconfig", flaky, exits=2, **live).stderr
    assert scene.get("PriorityClass", "p5")["preemptionPolicy"] == "PreemptLowerPriority"
