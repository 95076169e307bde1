"""`kubectl priority simulate`."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.files import expand, objects_in, read_bytes
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, note, progress, say, table

if TYPE_CHECKING:
    from priority_operator.analysis.simulation import Fate, Simulation
    from priority_operator.policy.cluster import Cluster

_ZONE = "topology.kubernetes.io/zone"
_UNPLACED = ("Pending", "Lost")


def simulate(
    lose_node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Take this node away.")] = None,
    lose_zone: Annotated[
        list[str] | None, typer.Option(metavar="ZONE", help="Take this zone's nodes away.")
    ] = None,
    each_node: Annotated[bool, typer.Option("--each-node", help="Take each node away in turn.")] = False,
    files: options.Files = None,
    min_priority: Annotated[
        int | None, typer.Option(metavar="N", help="Only pods from this priority up must find a place.")
    ] = None,
    output: options.Output = Format.text,
    namespace: options.Namespace = "",
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Show who would be evicted, move or stay Pending. Nothing is changed."""
    from priority_operator.analysis.scenarios import start_cascade
    from priority_operator.analysis.simulation import Simulation
    from priority_operator.cli.plugin.each_node import report_each_node
    from priority_operator.cli.plugin.source import Source
    from priority_operator.planner.draft import Draft

    if not (lose_node or lose_zone or each_node or files):
        raise Failure("nothing to simulate: give --lose-node, --lose-zone, --each-node or -f")
    source = Source(kubeconfig, context, snapshot)
    cluster = source.cluster
    source.load(*cluster.stores.values())
    simulation, default = Simulation(Draft(cluster, source.now)), cluster.global_default
    cluster = simulation.cluster
    already_pending = {pod.key: pod for pods in cluster.pending.values() for pod in pods.values()}
    for pod in already_pending.values():
        simulation.adopt(pod)
    _apply(simulation, files or [], namespace or source.namespace)
    lost = _nodes(cluster, lose_node or [], lose_zone or [])
    simulation.lose_nodes(lost)
    if cluster.global_default not in (None, default) and not lost and (copied := start_cascade(simulation)):
        note(f"to show what the new default would start, one more pod like {copied} arrives")
    with progress("Simulating"):
        fates = simulation.settle()
    affected = [each for each in fates if each.outcome != "Pending" or each.pod not in already_pending]
    if unaffected := len(fates) - len(affected):
        note(f"left out, as Pending both now and then: {unaffected:,}")

    def fails(fate: "Fate") -> bool:
        return fate.outcome in _UNPLACED and (min_priority is None or fate.priority >= min_priority)

    failed = (
        report_each_node(cluster, source.now, fails, output)
        if each_node
        else _report(affected, fails, output)
    )
    raise typer.Exit(options.FINDINGS if failed else options.CLEAN)


def _apply(simulation: "Simulation", files: list[str], namespace: str) -> None:
    from priority_operator.analysis.scenarios import BadManifest, apply_manifests

    manifests = [(path, each) for path in expand(files) for each in objects_in(path, read_bytes(path))]
    try:
        apply_manifests(simulation, manifests, namespace)
    except BadManifest as error:
        raise Failure(str(error)) from None


def _nodes(cluster: "Cluster", names: list[str], zones: list[str]) -> list[str]:
    for name in names:
        if name not in cluster.nodes:
            raise Failure(f"there is no node {name}")
    known = {node.labels[_ZONE] for node in cluster.nodes.values() if _ZONE in node.labels}
    for zone in zones:
        if zone not in known:
            raise Failure(f"no node is in zone {zone}; the zones are: {', '.join(sorted(known)) or 'none'}")
    return [name for name, node in cluster.nodes.items() if name in names or node.labels.get(_ZONE) in zones]


def _report(fates: list["Fate"], fails: Callable[["Fate"], bool], output: Format) -> bool:
    if output is not Format.text:
        dump({"pods": fates}, output)
    elif not fates:
        say("No pod is affected.")
    else:
        rows = (
            (each.pod, each.priority, each.outcome, each.origin, each.node, _story(each)) for each in fates
        )
        table(("POD", "PRIORITY", "OUTCOME", "FROM", "TO", "WHY"), rows)
        outcomes = ", ".join(
            f"{count} {name}" for name, count in sorted(Counter(each.outcome for each in fates).items())
        )
        evicted = [each for each in fates if each.evicted_by]
        lost = sum(each.lost_work for each in evicted)
        say("", f"{outcomes}. Evicted: {len(evicted)}, losing {lost:.2f} node-hours.")
    return any(map(fails, fates))


def _story(fate: "Fate") -> str:
    breaking = ", breaking a PDB" if fate.broke_pdb else ""
    evicted = (
        f"Evicted by the {fate.evicted_by.lower()} for {fate.evicted_for}{breaking}."
        if fate.evicted_by
        else ""
    )
    return f"{evicted} {fate.why}".strip()
