"""The plugin's commands on snapshots, through the command line."""

import json

import pytest
import yaml

from priority_operator.sandbox import objects
from priority_operator.sandbox.objects import eviction_policy, node, priority_class, priority_policy
from priority_operator.sandbox.processes import free_port
from tests.support import storage
from tests.support.offline import pdb, pending, running, with_classes
from tests.support.plugin import answer, plugin

ZONE = "topology.kubernetes.io/zone"


@pytest.fixture
def snapshot(tmp_path):
    def write(*manifests, dump=json.dumps):
        items = with_classes(
            [objects.namespace("default"), priority_class("system-node-critical", 2_000_001_000), *manifests]
        )
        (tmp_path / "snapshot").write_text(dump({"apiVersion": "v1", "kind": "List", "items": items}))
        return f"--snapshot={tmp_path / 'snapshot'}"

    return write


def managed(name, priority, cpu, on, **options):
    return running(
        name, priority, cpu, on, priorityClassName=f"m{priority}", preemptionPolicy="Never", **options
    )


def fates(*arguments, **options):
    return {each["pod"].partition("/")[2]: each for each in answer("simulate", *arguments, **options)["pods"]}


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
        ("pdb-overlap", "ReplicaSet/web"),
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


def test_simulate_follows_replacements_to_the_end(snapshot):
    source = snapshot(
        *(node("a", labels={ZONE: "east"}), node("b", labels={ZONE: "west"}), node("c", 1, {ZONE: "west"})),
        *(managed("prod", 9, 3, "a"), running("bare", 1, 1, "a", owner=None)),
        *(
            running("small", 1, 1, "b"),
            running("large", 1, 2, "b", age=10**10 // 9),
            running("kept", 9, 1, "b"),
        ),
    )
    result = fates("--lose-zone", "east", source, exits=1)
    assert {
        name: (each["outcome"], each.get("node"), each.get("evictedBy")) for name, each in result.items()
    } == {
        "prod": ("Moved", "b", None),
        "bare": ("Lost", None, None),
        "small": ("Moved", "c", "Operator"),
        "large": ("Pending", None, "Operator"),
    }
    plugin("simulate", "--lose-node", "a", "--min-priority", 9, source)
    assert "the zones are: east, west" in plugin("simulate", "--lose-zone", "north", source, exits=2).stderr
    each_node = answer("simulate", "--each-node", "--min-priority", 9, source, exits=0)["nodes"]
    assert [(each["node"], each["evicted"]) for each in each_node] == [("a", 2), ("b", 0), ("c", 0)]


@pytest.mark.parametrize(("is_managed", "evicted"), [(False, 8), (True, 0)])
def test_simulate_shows_the_cascade_of_a_new_default(snapshot, is_managed, evicted):
    pods = [running(f"ingester-{index}", 0, 4, "ab"[index % 2], priorityClassName="") for index in range(8)]
    default = json.dumps(priority_class("medium", 1000, is_managed, globalDefault=True))
    result = fates("-f", "-", snapshot(node("a", 16), node("b", 16), *pods), stdin=default, exits=1)
    assert sum("evictedBy" in each for each in result.values()) == evicted


def test_simulate_takes_new_workloads_and_policies(snapshot):
    source = snapshot(
        node("a"), node("b"), running("x", 1, 4, "a", labels={"keep": "yes"}), running("y", 1, 4, "b")
    )
    template = objects.pod("agent", "urgent")
    template["spec"]["containers"][0]["resources"] = {"limits": {"cpu": 1}}
    new = [
        objects.workload("DaemonSet", template),
        priority_class("urgent", 9, managed=True),
        eviction_policy("keep", podSelector={"matchLabels": {"keep": "yes"}}, asVictim={"protected": True}),
    ]
    result = fates("-f", "-", source, stdin=yaml.safe_dump_all(new), exits=1)
    assert (result["agent-b"]["outcome"], result["y"]["evictedFor"]) == ("Placed", "default/agent-b")
    assert "protected" in result["agent-a"]["why"]
    broken = "\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {}}"
    assert (
        "-:2: this Deployment is not valid"
        in plugin("simulate", "-f", "-", source, stdin=broken, exits=2).stderr
    )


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
