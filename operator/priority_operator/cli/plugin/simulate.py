"""`kubectl priority simulate`."""

from typing import TYPE_CHECKING, Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, note, progress

if TYPE_CHECKING:
    from priority_operator.analysis.inputs.documents import Map
    from priority_operator.analysis.simulation.baseline import Baseline
    from priority_operator.analysis.simulation.rollouts import Rollout
    from priority_operator.cli.plugin.source import Source


def simulate(
    lose_node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Take this node away.")] = None,
    lose_zone: Annotated[
        list[str] | None, typer.Option(metavar="ZONE", help="Take this zone's nodes away.")
    ] = None,
    each_node: Annotated[bool, typer.Option("--each-node", help="Take each node away in turn.")] = False,
    delete_nodes: Annotated[
        bool, typer.Option("--delete-nodes", help="Lost nodes are deleted, and do not stay unreachable.")
    ] = False,
    files: options.Files = None,
    ignore_kind: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Leave this kind in the files out.")
    ] = None,
    min_priority: Annotated[
        int | None, typer.Option(metavar="N", help="Only pods from this priority up must find a place.")
    ] = None,
    pods: Annotated[bool, typer.Option("--pods", help="List each affected pod too.")] = False,
    output: options.Output = Format.text,
    namespace: options.Namespace = "",
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Say whether workloads get their pods after a loss or a change. Nothing is changed."""
    from priority_operator.analysis.simulation.forecast import Forecaster
    from priority_operator.analysis.simulation.scenario import Scenario
    from priority_operator.cli.plugin.forecast_report import print_each_node, print_forecast
    from priority_operator.cli.plugin.node_losses import lose_in_turn
    from priority_operator.cli.plugin.scenario_files import read_scenario
    from priority_operator.cli.plugin.source import Source

    if not (lose_node or lose_zone or each_node or files):
        raise Failure("nothing to simulate: give --lose-node, --lose-zone, --each-node or -f")
    source = Source(kubeconfig, context, snapshot)
    manifests = read_scenario(files or [], source.inventory, ignore_kind or [])
    source.load(*source.inventory.stores.values(), optional=[source.leases])
    try_new_default = not (lose_node or lose_zone)
    baseline, rollouts = _applied(source, manifests, namespace or source.namespace, try_new_default)
    scenario = Scenario(rollouts, _nodes(baseline, lose_node or [], lose_zone or []), delete_nodes)
    forecaster = Forecaster(baseline, min_priority)
    with progress("Simulating") as show:
        forecast = (
            forecaster.forecast(scenario, show=show)
            if rollouts or scenario.lost_nodes or not each_node
            else None
        )
    answers = [forecast.answer] if forecast else []
    results = {}
    # What fails before a node is lost is the whole answer.
    if each_node and (output is not Format.text or not forecast or forecast.answer == "yes"):
        nodes = {name: (name,) for name in sorted(baseline.cluster.nodes.keys() - set(scenario.lost_nodes))}
        if not nodes:
            raise Failure("there is no node to lose")
        results = lose_in_turn(
            forecaster.after(scenario) if forecast else baseline, nodes, min_priority, delete_nodes
        )
        answers += [each.answer for each in results.values()]
    answer = min(answers, key=("no", "unsure", "yes").index)
    if output is not Format.text:
        data: dict[str, object] = {"answer": answer}
        if forecast:
            data |= {"workloads": forecast.workloads, "pods": forecast.pods, "runs": forecast.runs}
        if results:
            data["nodes"] = [{"node": node, **each._asdict()} for node, each in results.items()]
        dump(data, output)
    elif results:
        print_each_node(results, min_priority)
    elif forecast:
        print_forecast(forecast, min_priority, pods)
    raise typer.Exit(options.CLEAN if answer == "yes" else options.FINDINGS)


def _applied(
    source: Source, manifests: list[tuple[str, Map]], namespace: str, try_new_default: bool
) -> tuple[Baseline, tuple[Rollout, ...]]:
    from priority_operator.analysis.simulation.scenario import (
        BadManifest,
        apply_manifests,
        one_more_classless_pod,
    )

    default = source.cluster.global_default
    try:
        baseline, rollouts, notes = apply_manifests(source.inventory, manifests, namespace, source.now)
    except BadManifest as error:
        raise Failure(str(error)) from None
    if (
        try_new_default
        and source.cluster.global_default not in (None, default)
        and (more := one_more_classless_pod(baseline))
    ):
        notes.append(f"to show what the new default would start, {more.workload} gets one more pod")
        rollouts += (more,)
    for each in notes:
        note(each)
    return baseline, rollouts


def _nodes(baseline: Baseline, names: list[str], zones: list[str]) -> tuple[str, ...]:
    from priority_operator.cli.plugin.node_losses import zones_of

    for name in names:
        if name not in baseline.cluster.nodes:
            raise Failure(f"there is no node {name}")
    known = zones_of(baseline)
    for zone in zones:
        if zone not in known:
            raise Failure(f"no node is in zone {zone}; the zones are: {', '.join(known) or 'none'}")
    return (*names, *(name for zone in zones for name in known[zone]))
