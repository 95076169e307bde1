"""`kubectl priority explain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, paragraph, say, table

if TYPE_CHECKING:
    from priority_operator.analysis.explain.explanation import Explanation
    from priority_operator.policy.record import Preemption


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="NAME, pod/NAME or NAMESPACE/NAME.")],
    output: options.Output = Format.text,
    namespace: options.Namespace = "",
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Say why a pod is Pending, what protects it, or why it was evicted."""
    from priority_operator.analysis.explain import explanation as analysis
    from priority_operator.cli.plugin.source import Forbidden, Source
    from priority_operator.cli.plugin.tenant import explain_from_events
    from priority_operator.planner.eligibility import is_managed

    source = Source(kubeconfig, context, snapshot)
    prefix, _, name = pod.rpartition("/")
    key = pod if prefix not in ("", "pod", "pods") else f"{namespace or source.namespace}/{name}"
    try:
        source.load(*source.cluster.stores.values(), optional=[source.leases])
    except Forbidden as forbidden:
        raise typer.Exit(explain_from_events(source, key, forbidden.kinds, output)) from None
    answer = analysis.explain(source.cluster, key, source.now)
    if answer is None:
        raise Failure(f"there is no unfinished pod {key}, and no record of its eviction")
    found = source.cluster.pods.get(key)
    unserved = (
        found
        and found.waiting
        and is_managed(source.cluster, found.template)
        and source.inventory.operator_runs is False
    )
    if unserved:
        answer.summary.insert(1, "No operator is running, so nobody preempts for it. Were one to run:")
    if output is Format.text:
        _print(answer)
    else:
        dump(answer, output)
    raise typer.Exit(options.FINDINGS if answer.obstacles or unserved else options.CLEAN)


def _print(answer: Explanation) -> None:
    from priority_operator.analysis.history.totals import actor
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
        say("")
        paragraph(f"{timestamp(record.time)}  {actor(record)}  preemption/{record.name}")
        for line in (_deed(record), record.spec.reason, record.status.message or "It is under way."):
            paragraph(line, "  ")


def _deed(record: Preemption) -> str:
    from priority_operator.planner.reasons import abridged

    spec, victims = record.spec, record.casualties
    verb = "Would have evicted" if record.observed else "Evicted"
    purpose = f"for {spec.preemptor.key} (priority {spec.preemptor.priority})"
    if not victims:
        return f"{verb} nothing {purpose}."
    jobs = {f"{each.namespace}/{each.job}": False for each in victims if each.job}
    jobs |= {f"{each.namespace}/{each.job}": True for each in victims if each.fails_job}
    names, work = abridged(tuple(each.key for each in victims)), sum(each.lost_work for each in victims)
    ended = "".join(f", {'failing' if fails else 'stopping all of'} {job}" for job, fails in jobs.items())
    return f"{verb} {names} from node {spec.node} {purpose}{ended}, and losing {work:.2f} node-hours."
