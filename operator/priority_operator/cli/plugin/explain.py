"""`kubectl priority explain`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, paragraph, say, table

if TYPE_CHECKING:
    from priority_operator.analysis.explain.explanation import Explanation, PlannedVictim
    from priority_operator.policy.record import Preemption, VictimRecord


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="NAME, pod/NAME or NAMESPACE/NAME.")],
    output: options.Output = Format.text,
    namespace: options.Namespace = "",
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Say why a pod is Pending, what protects it, or why it was evicted or moved."""
    from priority_operator.analysis.explain import explanation as analysis
    from priority_operator.cli.plugin.source import Forbidden, Source
    from priority_operator.cli.plugin.tenant import explain_from_events
    from priority_operator.planner.eligibility import is_managed

    source = Source(kubeconfig, context, snapshot)
    prefix, _, name = pod.rpartition("/")
    key = pod if prefix not in ("", "pod", "pods") else f"{namespace or source.namespace}/{name}"
    deployments = source.cluster.deployments
    needed = (each for each in source.cluster.stores.values() if each is not deployments)
    try:
        source.load(*needed, optional=[source.leases], helpful=[deployments])
    except Forbidden as forbidden:
        raise typer.Exit(explain_from_events(source, key, forbidden.kinds, output)) from None
    answer = analysis.explain(source.cluster, key, source.now, source.inventory.operator_runs is not False)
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
    _print_victims(answer.victims)
    if other := answer.alternative:
        say("")
        paragraph(other.summary + " To allow that:" * bool(other.policy_changes))
        for change in other.policy_changes:
            paragraph(change, "  ", "  ")
        _print_victims(other.victims)
    if answer.protections:
        say("", "The operator will not evict it:")
        for each in answer.protections:
            paragraph(each.text, "  ", "  ")
    if answer.displacers:
        say("")
        table(
            ("COULD DISPLACE IT", "VALUE", "THROUGH"),
            (
                (each.priority_class, each.value, each.by + ", by a move only" * each.only_by_move)
                for each in answer.displacers
            ),
        )
    for record in answer.records:
        say("")
        paragraph(f"{timestamp(record.time)}  {actor(record)}  preemption/{record.name}")
        for line in (*_deeds(record), record.spec.reason, record.status.message or "It is under way."):
            paragraph(line, "  ")


def _print_victims(victims: list[PlannedVictim]) -> None:
    from priority_operator.analysis.move_terms import IN_WORDS

    if moved := [each for each in victims if each.move]:
        say("")
        table(
            ("MOVED", "PRIORITY", "FROM", "TO", "ORDER"),
            ((each.pod, each.priority, each.node, each.moves_to, IN_WORDS[each.move]) for each in moved),
        )
    if evicted := [each for each in victims if not each.move]:
        say("")
        table(
            ("VICTIM", "PRIORITY", "NODE-HOURS", "CAN RESTART ON"),
            ((each.pod, each.priority, f"{each.lost_work:.2f}", each.moves_to) for each in evicted),
        )


def _deeds(record: Preemption) -> Iterator[str]:
    from priority_operator.analysis.move_terms import route_of
    from priority_operator.planner.reasons import abridged

    spec, gone = record.spec, {each.uid for each in record.casualties}
    purpose = f"for {spec.preemptor.key} (priority {spec.preemptor.priority})"
    moves = [each for each in spec.victims if each.move]
    for verb, pods in (
        ("Would have moved" if record.observed else "Moved", [each for each in moves if each.uid in gone]),
        (
            "Did not move" if record.finished else "Is moving",
            [each for each in moves if each.uid not in gone],
        ),
    ):
        if pods:
            work = sum(each.lost_work for each in pods if each.uid in gone)
            losing = f", losing {work:.2f} node-hours" * (work > 0)
            yield f"{verb} {abridged(tuple(map(route_of, pods)))} {purpose}{losing}."
    if (evicted := [each for each in record.casualties if not each.move]) or not moves:
        yield _evictions(record, evicted, purpose)


def _evictions(record: Preemption, victims: list[VictimRecord], purpose: str) -> str:
    from priority_operator.planner.reasons import abridged

    verb = "Would have evicted" if record.observed else "Evicted"
    if not victims:
        return f"{verb} nothing {purpose}."
    jobs = {f"{each.namespace}/{each.job}": False for each in victims if each.job}
    jobs |= {f"{each.namespace}/{each.job}": True for each in victims if each.fails_job}
    names, work = abridged(tuple(each.key for each in victims)), sum(each.lost_work for each in victims)
    ended = "".join(f", {'failing' if fails else 'stopping all of'} {job}" for job, fails in jobs.items())
    return f"{verb} {names} from node {record.spec.node} {purpose}{ended}, and losing {work:.2f} node-hours."
