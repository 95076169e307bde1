"""`kubectl priority explain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, paragraph, say, table

if TYPE_CHECKING:
    from priority_operator.analysis.explain import Explanation


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="NAME, pod/NAME or NAMESPACE/NAME.")],
    output: options.Output = Format.text,
    namespace: options.Namespace = "",
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Say why a pod is Pending, what protects it, or why it was evicted."""
    from priority_operator.analysis import explain as analysis
    from priority_operator.cli.plugin.source import Forbidden, Source
    from priority_operator.cli.plugin.tenant import explain_from_events

    source = Source(kubeconfig, context, snapshot)
    prefix, _, name = pod.rpartition("/")
    key = pod if prefix not in ("", "pod", "pods") else f"{namespace or source.namespace}/{name}"
    try:
        source.load(*source.cluster.stores.values())
    except Forbidden as forbidden:
        raise typer.Exit(explain_from_events(source, key, forbidden.kinds, output)) from None
    answer = analysis.explain(source.cluster, key, source.now)
    if answer is None:
        raise Failure(f"there is no unfinished pod {key}, and no record of its eviction")
    if output is Format.text:
        _print(answer)
    else:
        dump(answer, output)
    raise typer.Exit(options.FINDINGS if answer.obstacles else options.CLEAN)


def _print(answer: "Explanation") -> None:
    from priority_operator.analysis.history import actor
    from priority_operator.planner.reasons import abridged, timestamp

    paragraph(f"{answer.pod}: {answer.state}" + f" on node {answer.node}" * (answer.state == "Running"))
    for sentence in answer.summary:
        paragraph(sentence)
    for each in answer.obstacles:
        paragraph(each.text, "  ", "  ")
        paragraph(abridged(each.nodes, 5), "    ")
    if answer.victims:
        say("")
        table(
            ("VICTIM", "PRIORITY", "NODE-HOURS", "CAN MOVE TO"),
            ((each.pod, each.priority, f"{each.lost_work:.2f}", each.moves_to) for each in answer.victims),
        )
    if answer.protections:
        say("", "The operator will not evict it:")
        for each in answer.protections:
            paragraph(each.text, "  ", "  ")
    if answer.displacers:
        say("")
        table(
            ("COULD DISPLACE IT", "VALUE", "THROUGH"),
            ((each.priority_class, each.value, each.by) for each in answer.displacers),
        )
    for record in answer.records:
        spec = record.spec
        say("")
        paragraph(f"{timestamp(record.time)}  {actor(record)}  preemption/{record.name}")
        victims = abridged(tuple(each.key for each in record.casualties))
        pod = f"{spec.preemptor.key} (priority {spec.preemptor.priority})"
        verb = "Would have evicted" if record.observed else "Evicted"
        deed = f"{verb} {victims} from node {spec.node}" if victims else f"{verb} nothing"
        for line in (f"{deed} for {pod}.", spec.reason, record.status.message or "It is under way."):
            paragraph(line, "  ")
