"""Where stock preemption runs more pods than the operator does, there is a true and named reason."""

import os
import sys

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from tests.support.twin.judge import Pod
from tests.support.twin.moves import AGAINST_THE_RULES, TOO_FEW_READY, MoveWatch
from tests.support.twin.play import Round
from tests.support.twin.scenarios import ONE_OF_EACH, Scenario

FIRST, COUNT = int(os.environ.get("TWIN_SEED", 0)), int(os.environ.get("TWIN_SCENARIOS", ONE_OF_EACH))
# With TWIN_THEMES, as "scattered,chain", the seeds take turns among those themes.
THEMES = os.environ.get("TWIN_THEMES", "").split(",")
ROUND = max(50, ONE_OF_EACH)  # scenarios on one control plane
# Seconds without progress. They are used up only by a failure.
PATIENCE = int(os.environ.get("TWIN_PATIENCE", 120))


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, ROUND))
def test_stock_is_ahead_only_for_a_reason_that_is_true_and_named(private, monkeypatch, first):
    monkeypatch.setenv("GOGC", "400")  # the control plane trades memory for time
    seeds = range(first, min(first + ROUND, FIRST + COUNT))
    played = Round(Scenario(seed, THEMES[seed % len(THEMES)]) for seed in seeds)
    scene = private(stored=played.stored(), scheduler_qps=5000)
    scene.apply(*played.policies())
    operator = Replica(scene.sandbox)
    operator.start()
    operator.wait_until_leading()

    reports = played.play(scene, PATIENCE, lambda: operator.fetch("/metrics"))
    print("Outcomes:", dict(played.counts()), file=sys.stderr)
    assert not reports, "\n\n".join(reports)
    assert "Traceback" not in operator.log


def _pod(name, priority, workload, **fields):
    manifest = objects.pod(name, labels={"workload": workload}, priority=priority)
    manifest["metadata"]["uid"] = name
    return Pod.of(manifest | {"status": {"phase": "Running"}})._replace(**fields)


URGENT, NEW = _pod("urgent", 4, "urgent"), _pod("new", 2, "web")
OLD = _pod("old", 2, "web", node="a", ready=True)
DETACHED = OLD._replace(labels=OLD.labels | {"pod-template-hash": "first.moving"})
MOVABLE = OLD._replace(labels=OLD.labels | {"movable": "true"})
STARTING, STARTED = NEW._replace(node="b"), NEW._replace(node="b", ready=True)
EVICTED, HELD, RELEASED = "evicted", "held", "released"  # what else can happen to the old pod


@pytest.mark.parametrize(
    ("history", "complaint"),
    [
        ((URGENT, OLD, DETACHED, STARTED, EVICTED), None),
        ((URGENT, MOVABLE, HELD, EVICTED, STARTING, RELEASED), None),
        ((URGENT, OLD, DETACHED, STARTING, EVICTED), TOO_FEW_READY),
        ((URGENT, OLD, DETACHED, STARTED), "stays detached"),
        ((URGENT._replace(priority=2), OLD, DETACHED), AGAINST_THE_RULES),
        ((URGENT._replace(priority=1), MOVABLE, HELD), AGAINST_THE_RULES),
        ((URGENT, OLD, HELD, EVICTED), "no policy calls it movable"),
        ((URGENT, MOVABLE, HELD, EVICTED, STARTING), "place holder is left"),
        ((URGENT, MOVABLE, HELD, EVICTED, NEW, RELEASED), "Pending"),
    ],
)
def test_the_judge_objects_to_a_move_that_breaks_a_promise(history, complaint):
    pods = {}
    watch = MoveWatch(pods, surges=lambda _: True)
    for step in history:
        if step in (HELD, RELEASED):
            watch.holder_changed("old", gone=step == RELEASED)
        else:
            new = pods["old"]._replace(evicted=True, leaving=True, ready=False) if step == EVICTED else step
            old, pods[new.uid] = pods.get(new.uid), new
            watch.pod_changed(old, new)
    if EVICTED in history:
        watch.pod_changed(pods.pop("old"), None)
    said = watch.faults[0] if watch.faults else watch.unrest()
    assert complaint in said if complaint else said is None
