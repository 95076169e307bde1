"""The plugin's commands on snapshots, through the command line."""

import json
import re
import resource
import subprocess
from functools import partial

import pytest
import yaml

from priority_operator.policy.fields import API_VERSION
from priority_operator.sandbox import objects
from priority_operator.sandbox.objects import node, priority_class, priority_policy
from priority_operator.sandbox.processes import free_port
from tests.support import storage
from tests.support.offline import pdb, pending, running
from tests.support.plugin import BIN, answer, for_class, plugin, prose, quota, write_snapshot

NAME = "kubernetes.io/metadata.name"
ZONE = "topology.kubernetes.io/zone"


@pytest.fixture
def snapshot(tmp_path):
    return partial(write_snapshot, tmp_path)


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_audit_finds_each_kind_of_problem(snapshot, dump):
    source = snapshot(
        node("a", 16),
        *(priority_class("too-high", 1_000_000_001), priority_class("default", 5, globalDefault=True)),
        running("classless", 0, 1, "a", priorityClassName="", owner="Job"),
        running("system", 2_000_001_000, 1, "a", priorityClassName="system-node-critical", owner=None),
        running("db", 1, 1, "a", labels={"app": "db", "tier": "data"}),
        objects.workload("Deployment", objects.pod("idle", "gone", namespace="default"), replicas=0),
        pdb("db", {"app": "db"}, allowed=0, desiredHealthy=1, expectedPods=1),
        pdb("data", {"tier": "data"}, allowed=1),
        priority_policy("cap", maxPriority=100),
        dump=dump,
    )
    assert [(each["rule"], each["object"]) for each in answer("audit", source, exits=1)["findings"]] == [
        ("pdb-exposed", "PodDisruptionBudget/data"),
        ("pdb-exposed", "PodDisruptionBudget/db"),
        ("pdb-never-allows", "PodDisruptionBudget/db"),
        ("pdb-overlap", "StatefulSet/web"),
        ("policy-breach", "Pod/system"),
        ("priority-drift", "Job/web"),
        ("system-class", "Pod/system"),
        ("unknown-class", "Deployment/idle"),
        ("value-too-high", "PriorityClass/too-high"),
    ]
    assert len(answer("audit", source, "-n", "other", exits=1)["findings"]) == 1


def test_audit_draws_capacity_and_keeps_users_text_inert(snapshot, tmp_path):
    hostile = "<script>[red]\x1b[2J"
    source = snapshot(
        node("a", labels={"pool": hostile}), node("b"), running("x", 1, 2, "a"), running("y", 9, 4, "b")
    )
    result = plugin("audit", source, "--html", tmp_path / "page.html", "--pool-label", "pool", NO_COLOR=1)
    assert f"cpu     {'█' * 25}{'▓' * 13}{'·' * 12}  75%" in result.stdout
    assert "\x1b" not in result.stdout
    assert "poddisruptionbudgets" in result.stderr
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_audit_finds_tenants_with_an_unlimited_high_class_and_gives_one_fix(snapshot):
    names = ("open", "capped", "scoped", "other-class", "secrets-only", "barred", "ops-system")
    source = snapshot(
        *map(objects.namespace, names),
        *(node("a", labels={"karpenter.sh/nodepool": "spot"}), node("b"), running("x", 1, 1, "a")),
        *(priority_class("high", 9), priority_class("polite", 10, preemptionPolicy="Never")),
        *(quota("capped", {"cpu": 4}), quota("secrets-only", {"secrets": 4})),
        quota("scoped", {"pods": 4}, scopeSelector=for_class("high")),
        quota("other-class", {"pods": 4}, scopeSelector=for_class("p1")),
        priority_policy("barred", namespaceSelector={"matchLabels": {NAME: "barred"}}, maxPriority=1),
    )
    told = prose("audit", source, exits=1)
    assert re.findall(r"Namespace/(\S+):", told) == ["open", "other-class", "secrets-only"]
    assert told.count("fix: add a ResourceQuota for class high") == 1
    assert "Pool spot, on 1 node" in told


def record(name, preemptor, victims, outcome="Bound", day=1, status=None, **spec):
    """Pods are given as `namespace/workload`. Each victim loses one node-hour."""

    def pod(key):
        namespace, workload = key.split("/")
        return {"namespace": namespace, "name": f"{workload}-{name}", "uid": key, "owner": f"Job/{workload}"}

    spec |= {"preemptor": pod(preemptor), "plannedAt": f"2027-01-0{day}T10:00:00Z", "node": "a"}
    spec |= {"victims": [pod(each) | {"lostWork": 1} for each in victims], "lostWork": len(victims)}
    status = {"outcome": outcome, "evicted": victims if outcome == "Bound" else [], **(status or {})}
    return {
        "apiVersion": API_VERSION,
        "kind": "Preemption",
        "metadata": {"name": name},
        "spec": spec,
        "status": status,
    }


LONG = "n" * 63 + "/" + "w" * 100
RECORDS = [
    record("first", "a/prod", ["a/train", "b/etl", "b/report"]),
    record("second", "c/web", ["a/train", LONG], day=2, by="Scheduler"),
    record("shadow", "c/web", ["b/etl"], "Observed", day=2, mode="Observe", shadowOf="second"),
    record("withdrawn", LONG, ["a/spared"], "Withdrawn", day=3),
]


def test_history_opens_with_totals_that_count_only_what_was_asked_for(snapshot):
    source = snapshot(*RECORDS)

    def victims(*flags):
        totals = answer("history", source, *flags)["totals"]
        return {f"{each['group']} {each['by']}".strip(): each["victims"] for each in totals}

    told = prose("history", source)
    assert "5 pods evicted (3 by the operator, 2 by the scheduler), losing 5.00 node-hours." in told
    assert "a/Job/train 1 1.00 a/Job/prod" in told
    assert "spared" not in told
    assert victims("-n", "a") == {"Operator": 1, "Scheduler": 1}
    assert "in other namespaces: 2 pods evicted" in prose("history", source, "-n", "a", "--by", "workload")
    assert victims("--workload", "etl") == {"Operator": 1, "Observed": 1}
    assert victims("--by", "preemptor", "--until", "2027-01-02T00:00Z") == {"a/Job/prod Operator": 3}
    assert "is earlier than" in plugin("history", source, "--since", "1h", "--until", "2h", exits=2).stderr


def test_history_names_failed_jobs_and_room_that_was_needed_only_for_minutes(snapshot):
    surge = record("surge", "a/web", ["b/train"], status={"roomNeededUntil": "2027-01-01T10:02:00Z"})
    surge["spec"]["victims"][0] |= {"job": "Job/train", "failsJob": True}
    source = snapshot(surge, *RECORDS)
    told = prose("history", source)
    assert "1 Job failed: b/Job/train." in told
    assert "1 pod went for room that was needed only for minutes, as by a rollout's surge: a/Job/web." in told
    assert answer("history", source, "-n", "c")["failedJobs"] == []


def test_the_page_opens_with_a_verdict_and_agrees_with_history(snapshot, tmp_path):
    nodes = (node("a", labels={ZONE: "east"}), node("b", 2, labels={ZONE: "west"}))
    source = snapshot(*nodes, running("web", 1, 3, "a", owner="ReplicaSet"), *RECORDS)
    plugin("audit", source, "--html", tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    text = " ".join(re.sub(r"<style.*</style>|<[^>]*>", " ", html, flags=re.S).split())
    assert (
        "survives the loss of zone east. On record: "
        + re.search(r"5 pods.*?hours\.", prose("history", source))[0]
        in text[:250]
    )
    assert "west 1 node Survives" in text
    assert "2027-01-01 3.00 2027-01-02 2.00" in text
    assert "The scheduler 2 0 2.00 0 0 The operator 1 0 1.00 0 0" in text
    assert "none 0.00 Withdrawn" in text
    assert "spared" not in text
    assert not re.search("src=|href=|<script", html)


def test_running_out_of_memory_is_an_error():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))

    command = [BIN / "kubectl-priority", "audit", "--snapshot", "/dev/zero"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (result.returncode, result.stderr) == (2, "error: out of memory\n")


def test_a_snapshot_that_lacks_a_needed_kind_is_named_as_such(snapshot):
    assert "has no nodes" in plugin("audit", snapshot(running("x", 1, 1, "a")), exits=2).stderr
    with_claim = snapshot(node("a"), pending("db", 6, 1, volumes=storage.mounts("data")))
    assert "has no persistentvolumeclaims" in plugin("explain", "db", with_claim, exits=2).stderr


def test_explain_gives_the_plan_the_obstacles_or_the_protections(snapshot):
    source = snapshot(
        *(node("a"), node("b"), running("low", 1, 4, "a"), running("db", 1, 4, "b", labels={"app": "db"})),
        *(
            pdb("db", {"app": "db"}, allowed=0),
            priority_class("p9", 9),
            pending("first", 7, 4),
            pending("second", 6, 4),
        ),
    )
    first = answer("explain", "pod/first", source)
    assert (first["node"], [each["pod"] for each in first["victims"]]) == ("a", ["default/low"])
    blocked = plugin("explain", "second", source, exits=1).stdout
    assert "1 node: a PodDisruptionBudget blocks the eviction [default/db]" in blocked
    exposed, shielded = (answer("explain", f"default/{name}", source) for name in ("low", "db"))
    assert [each["priorityClass"] for each in exposed["displacers"]][1:] == ["p9", "m7", "m6"]
    assert [each["by"] for each in shielded["displacers"]] == ["Scheduler"] * 2
    assert shielded["protections"][0]["reason"] == "PDB"
    assert "no unfinished pod default/nobody" in plugin("explain", "nobody", source, exits=2).stderr


def test_an_unreachable_cluster_or_a_bad_kubeconfig_gets_one_line(tmp_path):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    for flags, cause in (([], "cannot reach"), (["--context", "b"], "cannot load")):
        (line,) = plugin("--kubeconfig", tmp_path / "config", "audit", *flags, exits=2).stderr.splitlines()
        assert cause in line
