"""`history` in the terminal: what adoption would have done, the totals, and each preemption."""

from collections.abc import Iterator

from priority_operator.analysis.history.adoption import Comparison, comparisons
from priority_operator.analysis.history.totals import (
    Loss,
    Query,
    actor,
    evictions,
    failed_jobs,
    grouped,
    in_vain,
    moves,
    real,
    short_lived,
    stopped_groups,
    total,
    totals,
)
from priority_operator.analysis.move_terms import route_of
from priority_operator.cli.plugin import adoption_report
from priority_operator.cli.plugin.terminal import paragraph, say, short_time, table
from priority_operator.planner.reasons import abridged, counted
from priority_operator.policy.record import Preemption

_COSTLIEST = 10  # entries in each list, so that the summary fits a screen


def headline(losses: list[Loss]) -> str:
    moved = real(moves(losses))
    return _evicted(evictions(losses)) + f" {counted(len(moved), 'pod')} moved{_cost_of(moved)}." * bool(
        moved
    )


def _cost_of(moved: list[Loss]) -> str:
    if not (stopped := [each for each in moved if not each.victim.starts_first]):
        return ", losing no work"
    return f", {len(stopped):,} of them evicted first, losing {total(stopped).lost_work:.2f} node-hours"


def _evicted(losses: list[Loss]) -> str:
    if not (whole := total(real(losses))).victims:
        return "No pod was evicted."
    shares = [f"{each.victims:,} by the {each.by.lower()}" for each in totals(real(losses), "none")]
    who = f"({', '.join(shares)})" if len(shares) > 1 else shares[0].partition(" ")[2]
    broken = f" {counted(whole.pdbs_broken, 'PDB')} broken." if whole.pdbs_broken else ""
    return f"{counted(whole.victims, 'pod')} evicted {who}, losing {whole.lost_work:.2f} node-hours.{broken}"


def remarks(losses: list[Loss]) -> Iterator[str]:
    if jobs := failed_jobs(losses):
        yield f"{counted(len(jobs), 'Job')} failed: {abridged(tuple(jobs), _COSTLIEST)}."
    if groups := stopped_groups(losses):
        yield f"{counted(len(groups), 'group')} stopped whole: {abridged(tuple(groups), _COSTLIEST)}."
    for some, purpose in (
        (short_lived(losses), "room that was needed only for minutes, as by a rollout's surge"),
        (in_vain(losses), "a pod that was never bound"),
    ):
        for verb, pods in (("went", evictions(some)), ("moved", moves(some))):
            if pods:
                preemptors = abridged(tuple(name for (name,) in grouped(pods, "preemptor")), _COSTLIEST)
                yield f"{counted(len(pods), 'pod')} {verb} for {purpose}: {preemptors}."


def print_history(query: Query, records: list[Preemption], grouping: str) -> None:
    if not records:
        say("No preemptions are on record." if query == Query() else "No preemptions on record match.")
        return
    for each in comparisons(query.made_for(records)):
        _print_comparison(each)
    losses = query.losses(records)
    paragraph(f"In namespace {query.namespace}: {headline(losses)}" if query.namespace else headline(losses))
    if elsewhere := real(query.caused_elsewhere(records)):
        paragraph(f"For its pods, in other namespaces: {headline(elsewhere)}")
    if planned := [each for each in losses if each.record.observed and not each.record.is_shadow]:
        observed = total(planned)
        moved = f" and moved {observed.moved:,}" * bool(observed.moved)
        paragraph(
            f"Plans that were only observed would have evicted {counted(observed.victims, 'pod')}{moved}, "
            f"losing {observed.lost_work:.2f} node-hours."
        )
    without = () if moves(losses) else ("MOVED",)
    for remark in remarks(losses):
        paragraph(remark)
    if grouping == "none":
        _who_lost_what(real(losses), without)
    elif losses:
        say("")
        rows = (
            (
                each.group,
                each.by,
                each.preemptions,
                each.victims,
                each.moved,
                f"{each.lost_work:.2f}",
                each.pdbs_broken,
            )
            for each in totals(losses, grouping)
        )
        table(
            (grouping.upper(), "BY", "PLANS", "EVICTED", "MOVED", "NODE-HOURS", "PDBS BROKEN"),
            rows,
            without=without,
        )
    say("")
    table(
        ("TIME (UTC)", "BY", "FOR", "EVICTED", "MOVED", "NODE-HOURS", "OUTCOME"),
        (_row(query, each) for each in records),
        (_detail(query, each) for each in records),
        without,
    )


def _print_comparison(found: Comparison) -> None:
    paragraph(" ".join((adoption_report.title(found), *adoption_report.sentences(found))))
    say("")
    table([each.upper() for each in adoption_report.HEADER], adoption_report.rows(found))
    say("")


def _who_lost_what(losses: list[Loss], without: tuple[str, ...]) -> None:
    pairs = [
        (lost, won, total(each)) for (lost, won), each in grouped(losses, "workload", "preemptor").items()
    ]
    pairs.sort(key=lambda each: (-each[-1].lost_work, -each[-1].victims, -each[-1].moved))
    if pairs:
        say("")
        rows = (
            (victim, each.victims, each.moved, f"{each.lost_work:.2f}", preemptor)
            for victim, preemptor, each in pairs[:_COSTLIEST]
        )
        table(("WHO LOST", "EVICTED", "MOVED", "NODE-HOURS", "FOR"), rows, without=without)
    if len(pairs) > _COSTLIEST:
        say(f"and {len(pairs) - _COSTLIEST:,} more; --by workload lists all")


def _row(query: Query, record: Preemption) -> tuple[object, ...]:
    cost, pod = total(query.losses([record])), record.spec.preemptor.key
    return (
        short_time(record.time),
        actor(record),
        pod,
        cost.victims,
        cost.moved,
        f"{cost.lost_work:.2f}",
        record.status.outcome,
    )


def _detail(query: Query, record: Preemption) -> str:
    if record.is_shadow and not record.spec.node:
        return f"It would have waited. {record.spec.reason}"
    losses = query.losses([record])
    victims = abridged(tuple(each.victim.key for each in evictions(losses)))
    parts = [f"{victims} on {record.spec.node}"] * bool(victims)
    if moved := moves(losses):
        verb = "would have moved" if record.observed else "moved"
        parts.append(f"{verb} {abridged(tuple(route_of(each.victim) for each in moved))}")
    return "; ".join(parts)
