"""Runs the benchmarks, and prints the medians as Markdown tables."""

import argparse
import json
from pathlib import Path
from statistics import mean, median

from benchmarks import (
    devices,
    live,
    move_decisions,
    moves,
    noisy_neighbour,
    optimum,
    placement,
    plugin,
    plugin_moves,
    replicas,
    scale,
    steady,
    training,
    webhook,
)
from benchmarks.workloads import services, stateless, trace, with_grace_periods

RESULTS = Path(__file__).parent / "results"
SIZES = (500, 1000, 2500, 5000)
FAST = {"scheduler_qps": 5000}
# Lost work for 40 pods differs fourfold between seeds. A scale row takes its medians within one cluster.
SEEDS_PER_ROW = {
    "single": 9,
    "burst": 5,
    "fast": 5,
    "scale": 1,
    "training": 8,
    "gang": 1,
    "live": 5,
    "noisy": 1,
    "memory": 1,
}


def gap_to_optimum(seed):
    gaps = list(optimum.gaps(range(seed * 1000, seed * 1000 + 200), nodes=6, pods_per_node=10))
    counts = {"cases": len(gaps), "optimal": sum(gap < 1e-9 for gap in gaps)}
    return {"operator": counts | {"mean_gap_percent": 100 * mean(gaps), "worst_gap_percent": 100 * max(gaps)}}


def rows(traces):
    """Each takes a seed, and gives measures by side."""
    shared = {"services": services}
    if traces:
        shared["trace"] = lambda seed, **options: trace(seed, traces, **options)
    table = {}
    for name, workload in shared.items():
        table |= {
            f"burst-{name}": lambda seed, make=workload: placement.compare(make(seed)),
            f"fast-{name}": lambda seed, make=workload: placement.compare(make(seed), **FAST),
            f"single-{name}": lambda seed, make=workload: placement.compare(
                make(seed, urgent=40), one_by_one=True
            ),
            f"pdbs-{name}": lambda seed, make=workload: placement.compare(make(seed, pdbs=True), **FAST),
        }
    if traces:
        variants = {
            "": {},
            "-lone": {"members": 64, "size": 1, "gang": False},
            "-checkpoints": {"checkpoints": True},
        }
        for name, options in variants.items():
            table[f"training{name}"] = lambda seed, options=options: training.compare(
                training.training(seed, traces, **options)
            )
        table["gang"] = lambda seed: placement.compare(
            training.training(seed, traces, nodes=500, members=250)
        )
        table["gang-500"] = lambda seed: training.large_gang(seed, traces)
    return table | {
        "stateless": lambda seed: placement.compare(stateless(seed), **FAST),
        "grace": lambda seed: placement.compare(with_grace_periods(seed), one_by_one=True),
        "replicas": replicas.compare,
        "live": live.compare,
        "devices": devices.burst,
        "device-decisions": devices.decisions,
        "move-decisions": move_decisions.measure,
        "fragmented": moves.fragmented,
        "defragment": moves.defragment,
        "young": lambda seed: placement.compare(services(seed, young=True), probe=True, **FAST),
        "hard": lambda seed: placement.compare(services(seed, hard=True), probe=True),
        **{f"scale-{nodes}": lambda seed, nodes=nodes: scale.measure(seed, nodes) for nodes in SIZES},
        "scale-own-labels": lambda seed: scale.measure(seed, SIZES[-1], own_labels=True),
        "noisy-neighbour": noisy_neighbour.measure,
        "replay": steady.replay,
        "memory": steady.memory,
        "idle": steady.idle,
        "failover": steady.failover,
        "webhook": webhook.added_latency,
        "lint": plugin.lint,
        "plugin": plugin.on_cluster,
        "plugin-moves": plugin_moves.measure,
        "optimum": gap_to_optimum,
    }


def report(name, runs):
    measures = list(dict.fromkeys(measure for side in runs[0].values() for measure in side))
    lines = [[name, *measures], ["---"] * (len(measures) + 1)]
    for side, first in runs[0].items():
        lines.append(
            [
                side,
                *(
                    _shown(median(run[side][each] for run in runs)) if each in first else ""
                    for each in measures
                ),
            ]
        )
    if runs[0].keys() == {"scheduler", "operator"}:
        lines.append(["ratio", *(_ratio(runs, each) for each in measures)])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)
    if name == "live":  # single seeds go either way
        for measure in measures:
            sums = (f"{side} {_shown(sum(run[side].get(measure, 0) for run in runs))}" for side in runs[0])
            print(f"{measure}, in all: {', '.join(sums)}", flush=True)
    if "least_loss" in measures:
        losses = {side: [run[side]["lost_work"] for run in runs] for side in runs[0]}
        losses["the least possible"] = [run["operator"]["least_loss"] for run in runs]
        for side, each in losses.items():
            print(
                f"GPU-hours by seed, {side}: {', '.join(map(_shown, each))}; in all {_shown(sum(each))}",
                flush=True,
            )


def _ratio(runs, measure):
    """The operator's figure over the scheduler's: the median of the runs' own ratios."""
    pairs = [(run["operator"].get(measure), run["scheduler"].get(measure)) for run in runs]
    return (
        _shown(median(ours / theirs for ours, theirs in pairs)) if all(theirs for _, theirs in pairs) else ""
    )


def _shown(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def plot():
    from matplotlib.figure import Figure

    runs = {nodes: json.loads((RESULTS / f"scale-{nodes}.json").read_text())[0] for nodes in SIZES}
    titles = {
        "peak_mib": "Peak memory, MiB",
        "ready_s": "Start to ready, s",
        "one_pod_ms": "One urgent pod, ms",
    }
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for side, label in (("scheduler", "kube-scheduler"), ("operator", "priority-operator")):
            axes.plot(SIZES, [runs[nodes][side][measure] for nodes in SIZES], marker="o", label=label)
        axes.set(title=title, xlabel="nodes", ylim=0, xlim=0)
    figure.axes[0].legend()
    figure.savefig(RESULTS / "scale.png", dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="names or their beginnings; all if none is given")
    parser.add_argument("--traces", type=Path, help="the folder with nodes.csv, pods.csv and jobs.csv")
    parser.add_argument("--first-seed", type=int, default=301)
    parser.add_argument("--seeds", type=int, help="how many for each row, in place of its own number")
    options = parser.parse_args()
    table = rows(options.traces)
    names = [
        name
        for start in options.rows or [""]
        for name in table
        if name == start or (start not in table and name.startswith(start))
    ]
    if not names:
        parser.error(f"the rows are: {', '.join(table)}")
    RESULTS.mkdir(exist_ok=True)
    for name in names:
        count = options.seeds or SEEDS_PER_ROW.get(name.partition("-")[0], 3)
        seeds = range(options.first_seed, options.first_seed + count)
        runs = live.compare_at_once(seeds) if name == "live" else list(map(table[name], seeds))
        (RESULTS / f"{name}.json").write_text(json.dumps(runs, indent=1))
        report(name, runs)
    if all((RESULTS / f"scale-{nodes}.json").exists() for nodes in SIZES):
        plot()


if __name__ == "__main__":
    main()
