"""Many losses, of each node or each zone in turn, spread over the machine's cores."""

import multiprocessing
import os
import signal
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import NamedTuple

from priority_operator.analysis.simulation.baseline import Baseline
from priority_operator.analysis.simulation.forecast import (
    WORK_BUDGET,
    Answer,
    Forecaster,
    Span,
    WorkloadOutcome,
)
from priority_operator.analysis.simulation.replica import UNPLACED, Fate
from priority_operator.analysis.simulation.scenario import Scenario
from priority_operator.cli.plugin.options import Failure
from priority_operator.cli.plugin.terminal import progress_bar

ZONE = "topology.kubernetes.io/zone"
_MOST_WORKERS = 8  # each one's memory grows towards a full copy of the view
_NODES_PER_WORKER = 20  # on a smaller cluster, starting a worker takes longer than it saves
_BATCHES = 50  # in which the losses go to the workers: enough for an even load and a moving progress bar
_CACHE_PLANS_FROM = 50  # losses; for fewer, cached plans save less than they cost to make

type _Task = tuple[Scenario, float]  # with the work that may be spent on it
_forecaster: Forecaster  # a worker's


class LossOutcome(NamedTuple):
    answer: Answer
    evicted: int
    unplaced: list[Fate]
    harmed: list[WorkloadOutcome]
    evictions: Span  # over all runs; `evicted` is of the likeliest
    thorough: bool
    moves: Span  # over all runs


def zones_of(baseline: Baseline) -> dict[str, tuple[str, ...]]:
    zones: dict[str, tuple[str, ...]] = {}
    for name, node in baseline.cluster.nodes.items():
        if zone := node.labels.get(ZONE):
            zones[zone] = (*zones.get(zone, ()), name)
    return dict(sorted(zones.items()))


def lose_in_turn(
    baseline: Baseline,
    losses: Mapping[str, tuple[str, ...]],
    min_priority: int | None = None,
    deleted: bool = False,
    namespace: str = "",
) -> dict[str, LossOutcome]:
    """Takes the nodes of each loss by its name."""
    forecaster = Forecaster(baseline, min_priority, namespace, cache_plans=len(losses) >= _CACHE_PLANS_FROM)
    baseline.prepare()
    workers = min(
        os.process_cpu_count() or 1,
        _MOST_WORKERS,
        len(losses),
        1 + len(baseline.cluster.nodes) // _NODES_PER_WORKER,
    )
    tasks = [
        (Scenario((), nodes, deleted, with_pending=False), WORK_BUDGET / len(losses))
        for nodes in losses.values()
    ]
    with _outcomes(forecaster, tasks, workers) as outcomes:
        return dict(zip(losses, progress_bar(outcomes, len(tasks), "Simulating"), strict=True))


@contextmanager
def _outcomes(forecaster: Forecaster, tasks: list[_Task], workers: int) -> Iterator[Iterable[LossOutcome]]:
    if workers <= 1:
        yield (_outcome(forecaster, task) for task in tasks)
        return
    # A forked worker inherits the view, which would be slow to send. Forking is safe only while this process
    # has no other thread: the pool starts its own after the workers, and the progress bar after that.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _prepare_worker, (forecaster,))
    try:
        yield pool.map(_work, tasks, chunksize=1 + len(tasks) // _BATCHES)
    except BrokenProcessPool:
        raise Failure("a worker was killed, most likely for running out of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker(forecaster: Forecaster) -> None:
    global _forecaster
    _forecaster = forecaster
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _work(task: _Task) -> LossOutcome:
    return _outcome(_forecaster, task)


def _outcome(forecaster: Forecaster, task: _Task) -> LossOutcome:
    forecast, matters = forecaster.forecast(*task), forecaster.matters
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
        forecast.moved,
    )
