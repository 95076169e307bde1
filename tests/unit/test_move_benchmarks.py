"""The benchmarks of moves report zeros when all is well, so their measures must be shown to see harm."""

import msgspec
import pytest

from benchmarks.disruption import Disruption, SeenPod
from benchmarks.fewest_moves import most_nodes_by_fewest_moves
from benchmarks.scattered import App, Scattered
from benchmarks.workloads import Running, Shape, timestamp

WEB, BATCH = 0, 1
HOUR = 3600


def pod(app, ready=True, detached=False, evicted=False):
    conditions = {"Ready": ready, "DisruptionTarget": evicted}
    labels = {"app": f"app-{app}", "pod-template-hash": "x.moving" if detached else "x"}
    manifest = {
        "metadata": {"labels": labels, "deletionTimestamp": timestamp(0) if evicted else None},
        "status": {
            "startTime": timestamp(0),
            "conditions": [{"type": kind, "status": str(value)} for kind, value in conditions.items()],
        },
    }
    return msgspec.convert(manifest, SeenPod)


def figures(*changes):
    """A service of one replica and a Job's pod, each half a node."""
    half = Shape(2000, 1024)
    apps = [App(kind, half, 1, 0, 5, 5) for kind in ("Deployment", "Job")]
    running = [Running(half, 1, 0, app) for app in (WEB, BATCH)]
    workload = Scattered([Shape(4000, 4096)], running, [], apps=apps)
    disruption = Disruption(workload, [pod(WEB), pod(BATCH)], 0)
    for now, old, new in changes:
        disruption.follow(old, new, now)
    return {name: value for name, value in disruption.figures(10 * HOUR).items() if value}


def test_an_evicted_job_loses_its_age_and_a_service_the_time_until_it_is_whole():
    assert figures(
        (HOUR, pod(WEB), pod(WEB, evicted=True)),
        (2 * HOUR, None, pod(WEB)),
        (4 * HOUR, pod(BATCH), pod(BATCH, evicted=True)),
        (5 * HOUR, pod(BATCH, evicted=True), None),
    ) == {"lost_work": 0.5 + 2, "evictions": 2, "of_jobs": 1}


@pytest.mark.parametrize(("ready_at", "short"), [(20, 0), (39, 9)])
def test_a_move_loses_nothing_unless_the_old_pod_goes_too_early(ready_at, short):
    old = pod(WEB, detached=True)
    changes = [
        (10, pod(WEB), old),
        (ready_at, pod(WEB, ready=False), pod(WEB)),
        (30, old, pod(WEB, detached=True, evicted=True)),
    ]
    harm = {"moved_short_s": short, "short_by_moves_s": short, "lost_work": short / 2 / HOUR} if short else {}
    assert figures(*sorted(changes, key=lambda each: each[0])) == {"moves": 1} | harm


def test_a_pod_that_gets_its_label_back_is_an_undone_move():
    old = pod(WEB, detached=True)
    assert figures((10, pod(WEB), old), (20, old, pod(WEB))) == {"undone_moves": 1}


@pytest.mark.parametrize(
    ("nodes", "wanted", "best"),
    [
        ([[4, 2], [4, 1], [1, 1, 2]], 3, (1, 2)),
        ([[4], [4], [4], [4]], 1, (1, 1)),
        ([[4], [4], [4], [4]], 3, (2, 2)),
        ([[4], [2, 2, 2], [2, 2, 2]], 1, (1, 2)),  # a chain: a pod of 2 makes room for the one of 4
        ([[5], [5], [5]], 1, (0, 0)),
    ],
)
def test_the_optimum_of_small_cases(nodes, wanted, best):
    assert most_nodes_by_fewest_moves(nodes, 8, wanted) == best
