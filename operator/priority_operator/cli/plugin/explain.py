"""`kubectl priority explain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, say, table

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
    from priority_operator.cli.plugin.source import Source

    source = Source(kubeconfig, context, snapshot)
    prefix, _, name = pod.rpartition("/")
    key = pod if prefix not in ("", "pod", "pods") else f"{namespace or source.namespace}/{name}"
    answer = analysis.explain(source.load(), key, source.now)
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

    on_node = f" on node {answer.node}" if answer.state == "Running" else ""
    say(f"{answer.pod}: {answer.state}{on_node}", *answer.summary)
    for each in answer.obstacles:
        say(f"  {each.text}", *([f"    {abridged(each.nodes, 5)}"] if each.nodes else ()))
    if answer.victims:
        say("")
        rows = (
            (each.pod, each.workload, each.priority, f"{each.lost_work:.2f}", each.moves_to)
            for each in answer.victims
        )
        table(("VICTIM", "WORKLOAD", "PRIORITY", "NODE-HOURS", "CAN MOVE TO"), rows)
    if answer.protections:
        say("", "The operator will not evict it:", *(f"  {each.text}" for each in answer.protections))
    if answer.displacers:
        say("")
        table(
            ("COULD DISPLACE IT", "VALUE", "THROUGH"),
            ((each.priority_class, each.value, each.by) for each in answer.displacers),
        )
    for record in answer.records:
        spec = record.spec
        say("", f"{timestamp(record.time)}  {actor(record)}  preemption/{record.name}")
        victims = abridged(tuple(each.key for each in record.casualties)) or "nothing"
        verb = "Would have evicted" if record.observed else "Evicted"
        say(
            f"  {verb} {victims} from node {spec.node} "
            f"for {spec.preemptor.key} (priority {spec.preemptor.priority})."
        )
        say(f"  {spec.reason}", f"  {record.status.outcome}. {record.status.message}".rstrip())
