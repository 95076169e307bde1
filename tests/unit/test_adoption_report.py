"""`history` and the page open with what adopting each observed class would have done."""

import re

import pytest

from priority_operator.policy.fields import API_VERSION
from priority_operator.sandbox.objects import node
from tests.support.offline import running
from tests.support.plugin import answer, plugin, prose, write_snapshot


def record(pod, victims=(), class_name="prod", minute=0, outcome="Bound", node="a", **spec):
    """Each victim is given by the node-hours that it loses."""
    name = f"{pod}-{minute}-{outcome}".lower()
    lost = [
        {"namespace": "low", "name": "v", "uid": f"{name}-{index}"} | each
        for index, each in enumerate(victims)
    ]
    priority = 9 if class_name == "prod" else 5
    spec |= {
        "preemptor": {
            "namespace": "default",
            "name": pod,
            "uid": pod,
            "priorityClassName": class_name,
            "priority": priority,
        },
        "plannedAt": f"2027-01-01T10:{minute:02}:00Z",
        "node": node,
        "victims": lost,
        "victimCount": len(lost),
        "lostWork": sum(each["lostWork"] for each in lost),
    }
    status = {"outcome": outcome, "evicted": [each["uid"] for each in lost]}
    return {
        "apiVersion": API_VERSION,
        "kind": "Preemption",
        "metadata": {"name": name},
        "spec": spec,
        "status": status,
    }


def theirs(pod, work, broke_pdb=False, **options):
    return record(pod, [{"lostWork": work, "pdb": "db", "brokePdb": broke_pdb}], by="Scheduler", **options)


def shadow(pod, *works, details=None, **options):
    victims = [{"lostWork": each} for each in works]
    return record(pod, victims, outcome="Observed", mode="Observe", shadow=details or {}, **options)


FIRST = {"victimCount": 2, "moveCount": 2, "delaySeconds": 32}
RECORDS = [
    theirs("a", 3, True, outcome="Failed"),
    theirs("a", 3, True, minute=1),
    shadow("a", 0.25, 0.25, details={"movesFirst": FIRST}),
    theirs("b", 2, True),
    shadow("b", node="", details={"waitsFor": "PDB"}, reason="A PDB blocks it."),
    theirs("c", 1),
    shadow("c", node="", details={"waitsFor": "PDB"}),
    shadow("c", 1, minute=1, details={"delaySeconds": 60}),
    theirs("replacement", 1, forReplacement=True),
    theirs("too-slow", 50),
    shadow("hopeless", node="", details={"waitsFor": "Insufficient", "schedulerWaits": True}),
    theirs("d", 1, class_name="<batch>"),
    shadow("d", 1, 1, class_name="<batch>"),
    theirs("unobserved", 7, class_name="other"),
]
PROD = (
    "would have saved 8.50 node-hours and evicted 2 fewer pods. It would have kept 1 PDB from being broken. "
    "It would have left 1 pod waiting that the scheduler served (a PodDisruptionBudget blocks the eviction), "
    "and delayed 1 pod by up to 60 seconds. On top of that, moves: First would have saved 0.50 node-hours "
    "and evicted 2 fewer pods, by 2 moves, and delayed 2 pods by up to 60 seconds. "
    "Left out for want of a shadow plan: 1 of the scheduler's preemptions."
)
TABLE = "The scheduler 5 0 10.00 1 1 The operator 3 0 1.50 0 2 With moves: First 1 2 1.00 0 2"


@pytest.fixture
def source(tmp_path):
    return write_snapshot(tmp_path, node("a"), running("x", 1, 1, "a"), *RECORDS)


def test_history_opens_with_each_observed_class(source):
    told = prose("history", source)
    assert told.startswith(f"Adopting class prod {PROD}")
    assert TABLE in told
    assert (
        "Adopting class <batch> would have lost 1.00 more node-hours and evicted 1 more pod. "
        "It would have held back no pod. Setting moves: First would have added nothing."
    ) in told
    assert "It would have waited. A PDB blocks it." in told
    assert "1 PDB broken" in told
    assert "never bound" not in told
    found = answer("history", source)["adoption"]
    assert [(each["className"], each["heldBack"]) for each in found] == [
        ("prod", {"PDB": 1}),
        ("<batch>", {}),
    ]
    assert answer("history", source, "-n", "low")["adoption"] == []


def test_the_page_says_the_same_before_all_but_its_verdict(source, tmp_path):
    plugin("audit", source, "--html", tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", html)[:2] == ["Adopting class prod", "Adopting class &lt;batch&gt;"]
    text = " ".join(re.sub("<[^>]*>", " ", html).replace("&#x27;", "'").split())
    assert PROD in text
    assert TABLE in text
