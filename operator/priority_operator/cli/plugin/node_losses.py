"""Many losses, of each node or each zone in turn, spread over the machine's cores."""

import multiprocessing
import os
import signal
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from priority_operator.analysis.simulation.forecast import WORK, Answer, Forecaster, Span, WorkloadOutcome
from priority_operator.analysis.simulation.replica import UNPLACED, Fate
from priority_operator.analysis.simulation.scenario import Scenario
from priority_operator.analysis.simulation.stage import Stage
from priority_operator.cli.plugin.options import Failure
from priority_operator.cli.plugin.terminal import progress_bar

ZONE = "topology.kubernetes.io/zone"
_MOST_WORKERS = 8
_NODES_PER_WORKER = 20
_SHORTCUTS_FROM = 50  # losses
_forecaster: Forecaster


class LossOutcome(NamedTuple):
    answer: Answer
    evicted: int
    unplaced: list[Fate]
    harmed: list[WorkloadOutcome]
    evictions: Span  # over all runs; `evicted` is of the likeliest
    thorough: bool


def zones_of(stage: Stage) -> dict[str, tuple[str, ...]]:
    zones: dict[str, tuple[str, ...]] = {}
    for name, node in stage.cluster.nodes.items():
        if zone := node.labels.get(ZONE):
            zones[zone] = (*zones.get(zone, ()), name)
    return dict(sorted(zones.items()))


def lose_in_turn(
    stage: Stage,
    losses: Mapping[str, tuple[str, ...]],
    min_priority: int | None = None,
    deleted: bool = False,
    namespace: str = "",
) -> dict[str, LossOutcome]:
    """Takes the nodes of each loss by its name."""
    forecaster = Forecaster(stage, min_priority, namespace, shortcuts=len(losses) >= _SHORTCUTS_FROM)
    stage.prepare()
    workers = min(
        os.cpu_count() or 1, _MOST_WORKERS, len(losses), 1 + len(stage.cluster.nodes) // _NODES_PER_WORKER
    )
    tasks = [
        (Scenario((), nodes, deleted, with_pending=False), WORK / len(losses)) for nodes in losses.values()
    ]
    # A forked worker inherits the view, which would be slow to send.
    pool = ProcessPoolExecutor(
        max(1, workers), multiprocessing.get_context("fork"), _prepare_worker, (forecaster,)
    )
    try:
        results = pool.map(_work, tasks, chunksize=1 + len(tasks) // 50)
        return dict(zip(losses, progress_bar(results, len(tasks), "Simulating"), strict=True))
    except BrokenProcessPool:
        raise Failure("a worker was killed, most likely for running out of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker(forecaster: Forecaster) -> None:
    global _forecaster
    _forecaster = forecaster
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _work(task: tuple[Scenario, float]) -> LossOutcome:
    forecast, matters = _forecaster.forecast(*task), _forecaster.matters
    return LossOutcome(
        forecast.answer,
        sum(bool(each.evicted_by) for each in forecast.pods),
        [each for each in forecast.pods if each.outcome in UNPLACED and matters(each.priority, each.pod)],
        [
            each
            for each in forecast.workloads
            if each.verdict != "survives" and matters(each.priority, each.workload)
        ],
        forecast.evicted,
        forecast.thorough,
    )
