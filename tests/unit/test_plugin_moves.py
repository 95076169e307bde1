"""`history`, `explain` and `audit` on snapshots with moves. They run in this process."""

import json
import re
from functools import partial

import pytest
from typer.testing import CliRunner

from priority_operator.cli.plugin import room_report
from priority_operator.cli.plugin.main import app
from priority_operator.client.lease import micro_time
from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.policy.place_holders import PLACE_GATE
from priority_operator.sandbox import objects
from priority_operator.sandbox.objects import eviction_policy, node, priority_class
from tests.support.offline import pending, running
from tests.support.plugin import write_snapshot
from tests.unit.test_plugin_offline import record
from tests.unit.test_simulate import app_on
from tests.unit.test_simulate_moves import FIRST, MOVABLE, pinned, scattered, service

NEVER = eviction_policy("never", asPreemptor={"moves": "Never"})
STAY = eviction_policy("stay", asVictim={"movable": False})
URGENT = pending("urgent", 6, 4)
GPU = "nvidia.com/gpu"


@pytest.fixture
def snapshot(tmp_path):
    return partial(write_snapshot, tmp_path, priority_class("m6", 6, managed=True))


def told(*arguments, exits=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exits, result.output
    assert "-o" in arguments or max(map(len, result.stdout.splitlines())) <= 80
    return " ".join(result.stdout.split())


def data(*arguments, **options):
    return json.loads(told(*arguments, "-o", "json", **options))


def page_text(source, folder, exits=0):
    told("audit", source, "--html", folder / "page.html", exits=exits)
    return " ".join(
        re.sub(r"<style.*</style>|<[^>]*>", " ", (folder / "page.html").read_text(), flags=re.S).split()
    )


def with_moves(manifest, *orders):
    """Its first victims are moved in these ways."""
    for victim, order in zip(manifest["spec"]["victims"], orders, strict=False):
        victim["move"] = {"order": order, "fromNode": "a", "toNode": "b"}
        victim["lostWork"] = int(order == "EvictionFirst")
    return manifest


RECORDS = [
    with_moves(record("mixed", "a/prod", ["b/web", "b/db", "b/etl"]), "ReplacementFirst", "EvictionFirst"),
    record("stock", "a/prod", ["b/etl"], day=2, by="Scheduler"),
    with_moves(
        record("shadow", "a/prod", ["b/web"], "Observed", day=2, mode="Observe", shadowOf="stock"),
        "ReplacementFirst",
    ),
    with_moves(record("undone", "a/prod", ["b/api"], "Withdrawn", day=3), "ReplacementFirst"),
]


def test_history_tells_moves_from_evictions(snapshot):
    source = snapshot(*RECORDS)
    totals = data("history", source)["totals"]
    assert [(each["by"], each["victims"], each["moved"], each["lostWork"]) for each in totals] == [
        ("Observed", 0, 1, 0),
        ("Operator", 1, 2, 2),
        ("Scheduler", 1, 0, 1),
    ]
    text = told("history", source)
    assert (
        "The operator 0 1 0.00 0 0 "
        + (
            "2 pods evicted (1 by the operator, 1 by the scheduler), losing 2.00 node-hours. "
            "2 pods moved, 1 of them evicted first, losing 1.00 node-hours."
        )
        in text
    )
    assert "b/etl-mixed on a; moved b/web-mixed from a to b (replacement first), b/db-mixed" in text
    assert "api" not in text
    assert "b Operator 1 1 2 2.00 0" in told("history", source, "--by", "namespace")
    assert told("history", source, "--workload", "web").startswith(
        "No pod was evicted. 1 pod moved, losing no work."
    )
    assert "MOVED" not in told("history", source, "--workload", "etl")


def test_the_page_tells_moves_from_evictions(snapshot, tmp_path):
    text = page_text(snapshot(node("a"), running("x", 1, 1, "a"), *RECORDS), tmp_path)
    assert "2 pods moved, 1 of them evicted first" in text
    assert "b: 3.00 (2 pods evicted, 1 moved by eviction)" in text
    assert "The scheduler 1 0 1.00 0 0 The operator 0 1 0.00 0 0" in text
    assert "Observed a/prod-shadow none b/web-shadow from a to b (replacement first) 0.00" in text


def test_explain_tells_moves_from_evictions_in_past_records(snapshot):
    source = snapshot(node("a"), running("x", 1, 1, "a"), *RECORDS)
    text = told("explain", "b/web-mixed", source)
    assert "Moved b/web-mixed from a to b (replacement first), b/db-mixed from a to b (evicted first)" in text
    assert "Evicted b/etl-mixed from node a for a/prod-mixed (priority 0), and losing 1.00" in text
    assert "Would have moved b/web-shadow" in told("explain", "b/web-shadow", source)
    assert "Did not move b/api-undone" in told("explain", "b/api-undone", source)


def test_explain_gives_a_plan_with_moves(snapshot):
    source = snapshot(*scattered(), URGENT)
    text = told("explain", "urgent", source)
    assert "Room on node a costs 1 move, and no work." in text
    assert text.endswith("MOVED PRIORITY FROM TO ORDER default/web-0 2 a b replacement first")
    mixed = data("explain", "urgent", snapshot(*scattered(), running("low", 1, 2, "a"), URGENT))
    assert [(each["pod"], each["move"]) for each in mixed["victims"]] == [
        ("default/web-0", "ReplacementFirst"),
        ("default/low", ""),
    ]
    assert "scattered" not in mixed and "alternative" not in mixed


SET_FIRST = "set asPreemptor.moves: First for default/Pod/urgent"
SET_MOVABLE = "set asVictim.movable: true for default/Deployment/web"
LIFT_NEVER = "remove asPreemptor.moves: Never from EvictionPolicy never"
LIFT_STAY = "remove asVictim.movable: false from EvictionPolicy stay"
CAUTIOUS = eviction_policy("cautious", asPreemptor={"moves": "WhenBlocked"})
BATCH = [node("c", 4), running("batch", 1, 4, "c", owner="Job")]


@pytest.mark.parametrize(
    ("web_class", "others", "changes", "then"),
    [
        ("p2", BATCH, [SET_FIRST], [FIRST]),
        ("p2", [NEVER], [LIFT_NEVER], []),
        ("p2", [STAY], [LIFT_STAY], []),
        ("m6", [], [SET_MOVABLE], [MOVABLE]),
        ("m6", [*BATCH, NEVER, STAY], [LIFT_NEVER, SET_FIRST, LIFT_STAY, SET_MOVABLE], [FIRST, MOVABLE]),
        (
            "p2",
            [*BATCH, FIRST, CAUTIOUS],
            ["remove asPreemptor.moves: WhenBlocked from EvictionPolicy cautious"],
            [FIRST],
        ),
    ],
)
def test_explain_names_the_policies_that_would_gather_scattered_room(
    snapshot, web_class, others, changes, then
):
    cluster = [*scattered(class_name=web_class), URGENT]
    source, exits = snapshot(*cluster, *others), BATCH[0] not in others
    answer = data("explain", "urgent", source, exits=exits)
    assert answer["scattered"] and answer["alternative"]["policyChanges"] == changes
    text = told("explain", "urgent", source, exits=exits)
    assert "only scattered. It needs 4 cpu, and 4 is free, at most 2 on one node." in text
    assert f"With moves, room on node a would cost 1 move, and no work. To allow that: {changes[0]}" in text
    followed = snapshot(*cluster, *(each for each in others if each["kind"] != "EvictionPolicy"), *then)
    assert data("explain", "urgent", followed)["victims"] == answer["alternative"]["victims"]


def test_explain_gathers_room_for_a_gang(snapshot):
    marks = {"labels": {GROUP_LABEL: "gang"}, "annotations": {GROUP_SIZE: "2"}}
    gang = [pending(f"gang-{index}", 6, 4, **marks) for index in range(2)]
    nodes = (node("a", 4), node("b", 4), node("c", 3), node("d", 3))
    answer = data("explain", "gang-0", snapshot(*nodes, *service("web", 3, "ab", "m6"), *gang), exits=1)
    assert "Its group needs 8 cpu, and 8 is free" in " ".join(answer["summary"])
    assert (answer["alternative"]["policyChanges"], len(answer["alternative"]["victims"])) == (
        [SET_MOVABLE],
        2,
    )


def test_explain_says_when_no_policy_would_help(snapshot):
    def text(*manifests, exits=1):
        return told("explain", "urgent", snapshot(*manifests), exits=exits)

    higher = text(*scattered(class_name="p9"), URGENT)
    assert "only scattered" in higher and "No moves were found" in higher
    assert "They would take about 602 s" in text(*scattered(start_up=600), *BATCH, URGENT, exits=0)
    assert "scattered" not in text(
        *scattered(), node("c", 3), pending("urgent", 6, 5)
    )  # too large for any node
    assert "scattered" not in text(node("a"), node("b", 1), *service("web", 2, "a"), pinned("web"), URGENT)
    old_snapshot = [each for each in scattered() if each["kind"] != "Deployment"]
    assert "No Deployment was read" in text(*old_snapshot, URGENT)
    assert "Its Deployment was not found" in told("explain", "web-0", snapshot(*old_snapshot))


@pytest.mark.parametrize(
    ("name", "policies", "saying", "order"),
    [
        ("web-0", [], "may be moved for a pod of higher priority", "ReplacementFirst"),
        ("web-0", [MOVABLE], "of equal or higher priority", "ReplacementFirst"),
        ("web-0", [STAY], "never moved: EvictionPolicy stay sets", None),
        (
            "web-0",
            [eviction_policy("p", asVictim={"protected": True})],
            "not moved now: a victim is protected",
            None,
        ),
        ("db-0", [], "only if a policy sets asVictim.movable: true for it. It would be evicted first", None),
        ("db-0", [MOVABLE], "It would be evicted first", "EvictionFirst"),
        ("bare", [MOVABLE], "It is never moved", None),
    ],
)
def test_explain_says_whether_a_running_pod_may_be_moved(snapshot, name, policies, saying, order):
    others = (*app_on("db", "p1", 1, "a", kind="StatefulSet"), running("bare", 1, 1, "a", owner=None))
    answer = data("explain", name, snapshot(*scattered(), *others, *policies))
    assert saying in " ".join(answer["summary"]) and answer.get("movable") == order
    by_move = [each["priorityClass"] for each in answer["displacers"] if each.get("onlyByMove")]
    assert by_move == ["m6"] * (order == "ReplacementFirst")


def in_mid_move(operator_runs, outcome):
    manifests = scattered()
    old = manifests[3]
    old["metadata"] |= {"uid": "default/web", "ownerReferences": [], "generateName": "web-x-"}
    old["metadata"]["labels"] = {"app": "web", "pod-template-hash": "x.moving"}
    holder = objects.pod("place-of-db", namespace="priority-operator", schedulingGates=[{"name": PLACE_GATE}])
    look_alike = objects.pod(
        "place-of-mine", namespace="default", schedulingGates=[{"name": "example.com/x"}]
    )
    plan = with_moves(
        record("0", "default/urgent", ["default/web", "default/db"], outcome),
        "ReplacementFirst",
        "EvictionFirst",
    )
    plan["spec"]["preemptor"]["name"], plan["spec"]["victims"][1]["uid"] = "urgent", "db"
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "priority-operator", "namespace": "priority-operator"},
        "spec": {"holderIdentity": "one" if operator_runs else None, "renewTime": micro_time()},
    }
    return [*manifests, holder, look_alike, plan, lease, URGENT]


def test_explain_tells_of_a_move_that_is_under_way(snapshot):
    source = snapshot(*in_mid_move(True, "InProgress"))
    assert "It is being moved to node b for default/urgent, replacement first." in told(
        "explain", "web-0", source
    )
    waiting = told("explain", "urgent", source)
    assert "Pods are being moved to make room on node a." in waiting and "Is moving default/web-0" in waiting
    assert "It never runs" in told("explain", "priority-operator/place-of-db", source)
    assert "nobody is finishing" in told("explain", "web-0", snapshot(*in_mid_move(False, "InProgress")))


@pytest.mark.parametrize(
    ("operator_runs", "outcome", "found"),
    [(True, "InProgress", 0), (True, "Withdrawn", 1), (False, "InProgress", 1)],
)
def test_audit_finds_what_no_running_operators_plan_accounts_for(snapshot, operator_runs, outcome, found):
    source = snapshot(*in_mid_move(operator_runs, outcome))
    findings = data("audit", source, "--rule", "unfinished-move", exits=found)["findings"]
    assert [each["fix"] for each in findings] == found * [
        "kubectl label pod -n default web-0 --overwrite pod-template-hash=x",
        "kubectl delete pod -n priority-operator place-of-db",
    ]


def two_pools():
    gpus = {
        "labels": {"pool": "gpu"},
        "resources": {GPU: 8},
        "taints": [{"key": "gpu", "effect": "NoSchedule"}],
    }
    trains = {"requests": {GPU: 3}, "tolerations": [{"operator": "Exists"}]}
    small = {"nodeSelector": {"pool": "cpu"}}
    return [
        *(node(name, 4, **gpus) for name in "ab"),
        *(node(name, 8, {"pool": "cpu"}) for name in "cd"),
        node("cordoned", 64, {"pool": "cpu"}, unschedulable=True),
        *service("train", 0, "ab", **trains),
        *service("web", 2, "cd", **small),
        running("db-c", 1, 3, "c"),
        running("db-d", 1, 4, "d"),
    ]


def rooms(source):
    found = data("audit", source, "--pool-label", "pool")["room"]
    keys = ("free", "largestNow", "largestAfterMoves", "moves")
    return {(each["pool"], each["resource"]): tuple(map(each.get, keys)) for each in found}


def test_audit_shows_the_largest_pod_that_fits_now_and_after_moves(snapshot, tmp_path):
    found = rooms(source := snapshot(*two_pools()))
    assert found["gpu", GPU] == found["all nodes", GPU] == (10, 5, 8, 1)
    assert found["cpu", "cpu"] == (5000, 3000, 5000, 1)
    assert found["all nodes", "cpu"] == (13_000, 4000, 5000, 1)
    assert "cpu cpu 5 3 5 1 cpu memory 128Gi 64Gi 64Gi 0" in told("audit", source, "--pool-label", "pool")
    assert f"all nodes {GPU} 10 5 8 1" in page_text(source, tmp_path)
    assert rooms(snapshot(*two_pools(), STAY))["gpu", GPU] == (10, 5, 5, 0)


def test_audit_says_when_its_search_ran_out_of_time(snapshot, monkeypatch):
    monkeypatch.setattr(room_report, "SEARCH_SECONDS", 0)
    text = told("audit", snapshot(*two_pools()))
    assert "A + marks a search that ran out of time." in text and f"{GPU} 10 5 5+ 0" in text
