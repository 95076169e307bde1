"""`simulate --each-node`: one simulation for each node, spread over the machine's cores."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from functools import partial

from priority_operator.analysis.scenarios import if_node_were_lost
from priority_operator.analysis.simulation import Fate
from priority_operator.cli.plugin.options import Format
from priority_operator.cli.plugin.terminal import dump, progress, say, table
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import abridged, counted
from priority_operator.policy.cluster import Cluster

_NODES_PER_WORKER = 20
_MOST_WORKERS = 8
_simulate: Callable[[str], list[Fate]]


def _prepare_worker(simulate: Callable[[str], list[Fate]]) -> None:
    """A forked worker inherits the view, which would be slow to send."""
    global _simulate
    _simulate = simulate
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _work(node: str) -> list[Fate]:
    return _simulate(node)


def report_each_node(cluster: Cluster, now: float, fails: Callable[[Fate], bool], output: Format) -> bool:
    """Returns whether the loss of any node leaves a pod that matters without a place."""
    nodes = sorted(cluster.nodes)
    workers = min(os.cpu_count() or 1, _MOST_WORKERS, 1 + len(nodes) // _NODES_PER_WORKER)
    pool = multiprocessing.get_context("fork").Pool(
        workers, _prepare_worker, [partial(if_node_were_lost, Draft(cluster, now))]
    )
    results: list[tuple[str, int, list[Fate]]] = []
    with pool, progress("Losing each node") as show:
        for node, fates in zip(nodes, pool.imap(_work, nodes, chunksize=5), strict=True):
            show(f"{len(results):,} of {len(nodes):,}")
            results.append((node, sum(bool(each.evicted_by) for each in fates), list(filter(fails, fates))))
    bad = sorted((each for each in results if each[2]), key=lambda each: (-each[2][0].priority, each[0]))
    if output is not Format.text:
        dump(
            {"nodes": [{"node": node, "evicted": count, "unplaced": left} for node, count, left in results]},
            output,
        )
    elif bad:
        rows = (
            (node, count, len(left), left[0].priority, abridged(tuple(each.pod for each in left)))
            for node, count, left in bad
        )
        table(("LOST NODE", "EVICTED", "UNPLACED", "TOP PRIORITY", "PODS"), rows)
        worst = bad[0][2][0]
        say("", f"Without {bad[0][0]}, {worst.pod} is {worst.outcome}. {worst.why}")
        say(
            f"For {len(bad):,} of {counted(len(results), 'node')}, its loss leaves pods without a place.",
        )
    else:
        most = max((count for _, count, _ in results), default=0)
        say(f"The pods survive the loss of any one node, with at most {counted(most, 'eviction')}.")
    return bool(bad)
