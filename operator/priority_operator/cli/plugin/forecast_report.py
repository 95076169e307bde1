"""`simulate` in the terminal: the answer first, then a line for each workload or node."""

from collections import Counter

from priority_operator.analysis.move_terms import EVICTION_FIRST
from priority_operator.analysis.simulation.forecast import (
    VERDICTS,
    Forecast,
    Span,
    WorkloadOutcome,
    eviction_of,
    move_of,
)
from priority_operator.analysis.simulation.replica import Fate
from priority_operator.cli.plugin.node_losses import LossOutcome
from priority_operator.cli.plugin.terminal import paragraph, say, table
from priority_operator.planner.reasons import counted

_WORST_NODES = 30  # rows of --each-node: about two screens
_WORKLOADS_NAMED = 3  # below each row
_SHOWN_DELAY = 10  # seconds; a shorter delay of a workload that survives is not worth a word
_IN_MINUTES_FROM = 120  # seconds
_PHRASES = {
    "fails": "would be left short of pods",
    "delayed": "would have to wait",
}


def scope(min_priority: int | None) -> str:
    return "" if min_priority is None else f" of priority {min_priority} or more"


def evictions(span: Span) -> str:
    return (
        f"{span} {'pod' if span.most == 1 else 'pods'} would be evicted"
        if span.most
        else "No pod would be evicted"
    )


def moves(span: Span) -> str:
    return f"{span} {'pod' if span.most == 1 else 'pods'} would be moved"


def _losing(fates: list[Fate]) -> str:
    lost = sum(each.lost_work for each in fates)
    return f", losing about {lost:.2f} node-hours" * (round(lost, 2) > 0)


def print_forecast(forecast: Forecast, min_priority: int | None, with_pods: bool) -> None:
    judged = [each for each in forecast.workloads if min_priority is None or each.priority >= min_priority]
    paragraph(_opening(forecast, Counter(each.verdict for each in judged), scope(min_priority)))
    if forecast.evicted.most:
        paragraph(
            f"{evictions(forecast.evicted)}{_losing([each for each in forecast.pods if each.evicted_by])}."
        )
    if forecast.moved.most:
        stopped = [each for each in forecast.pods if each.move == EVICTION_FIRST and not each.evicted_by]
        first = f", {len(stopped):,} of them evicted first{_losing(stopped)}" * bool(stopped)
        paragraph(f"{moves(forecast.moved)}{first}.")
    if not forecast.thorough:
        paragraph(f"At this size it made only {counted(forecast.runs, 'run')}; ties may hit other workloads.")
    if forecast.workloads:
        say("")
        rows = (
            (each.workload, each.priority, _in_words(each), f"{each.running} of {each.wanted}")
            for each in forecast.workloads
        )
        table(("WORKLOAD", "PRIORITY", "OUTCOME", "RUNNING"), rows, (each.why for each in forecast.workloads))
    if with_pods and forecast.pods:
        say("")
        table(
            ("POD", "OUTCOME", "FROM", "TO"),
            ((each.pod, each.outcome, each.origin, each.node) for each in forecast.pods),
            (
                " ".join(filter(None, (eviction_of(each), move_of(each), each.failed_move, each.why)))
                for each in forecast.pods
            ),
        )


def _opening(forecast: Forecast, verdicts: Counter[str], which: str) -> str:
    if forecast.answer == "yes":
        return (
            f"Yes: every workload{which} gets its pods." if forecast.workloads else "Yes: no pod is affected."
        )
    if verdicts["fails"] or verdicts["delayed"]:
        parts = [
            f"{counted(verdicts[each], 'workload')}{which} {_PHRASES[each]}"
            for each in VERDICTS[:2]
            if verdicts[each]
        ]
        unsure = f" For {verdicts['unsure']:,} more it is unsure." if verdicts["unsure"] else ""
        return f"No: {', and '.join(parts)}.{unsure}"
    workloads = f"{counted(verdicts['unsure'], 'workload')}{which}"
    if forecast.answer == "no":
        return f"No: at least one of {workloads} would lose out, and it is unsure which."
    return f"Unsure: {workloads} may be left short of pods."


def _in_words(outcome: WorkloadOutcome) -> str:
    minutes = f"{outcome.delay / 60:.0f}m" if outcome.delay >= _IN_MINUTES_FROM else f"{outcome.delay}s"
    if outcome.verdict == "delayed" or (outcome.verdict == "survives" and outcome.delay >= _SHOWN_DELAY):
        return f"{outcome.verdict} {'by' if outcome.verdict == 'delayed' else 'after'} {minutes}"
    return outcome.verdict


def print_each_node(results: dict[str, LossOutcome], min_priority: int | None) -> None:
    answers, which = Counter(each.answer for each in results.values()), scope(min_priority)
    few = sum(not each.thorough for each in results.values())
    caveat = f"For {counted(few, 'node')} that rests on a few runs only; --lose-node makes more." * bool(few)
    most_moves = max(each.moves.most for each in results.values())
    if answers["yes"] == len(results):
        most = max(each.evictions.most for each in results.values())
        cost = f"up to {counted(most, 'eviction')}" if most else "no eviction"
        cost += f" and up to {counted(most_moves, 'move')}" * bool(most_moves)
        paragraph(f"Yes: every workload{which} survives the loss of any one node, with {cost}.")
        paragraph(caveat)
        return
    nodes = counted(len(results), "node")
    if answers["no"]:
        unsure = f" For {answers['unsure']:,} more it is unsure." if answers["unsure"] else ""
        paragraph(
            f"No: for {answers['no']:,} of {nodes}, its loss leaves workloads{which} short of pods.{unsure}"
        )
    else:
        paragraph(f"Unsure: for {answers['unsure']:,} of {nodes}, its loss may leave workloads{which} short.")
    paragraph(caveat)
    bad = [(node, each) for node, each in results.items() if each.harmed]
    bad.sort(key=lambda pair: (-max(each.priority for each in pair[1].harmed), pair[1].answer, pair[0]))
    worst = bad[:_WORST_NODES]
    say("")
    table(
        ("LOST NODE", "SURVIVED", "EVICTED", "MOVED", "UNPLACED", "TOP PRIORITY"),
        (
            (
                node,
                each.answer,
                each.evictions,
                each.moves,
                len(each.unplaced),
                max(x.priority for x in each.harmed),
            )
            for node, each in worst
        ),
        (
            "Highest at risk: "
            + ", ".join(x.workload for x in sorted(each.harmed, key=lambda x: -x.priority)[:_WORKLOADS_NAMED])
            for _, each in worst
        ),
        without=() if most_moves else ("MOVED",),
    )
    if len(bad) > len(worst):
        say(f"and {len(bad) - len(worst):,} more; -o json lists all")
    say("")
    paragraph(f"For the reasons: kubectl priority simulate --lose-node {bad[0][0]}")
