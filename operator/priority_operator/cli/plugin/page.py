"""The audit as one self-contained page, with the verdict first."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from string import Template

from priority_operator.analysis.audit.capacity import Capacity
from priority_operator.analysis.audit.free_room import Room
from priority_operator.analysis.checks.findings import Finding, by_fix
from priority_operator.analysis.history.adoption import Comparison, comparisons
from priority_operator.analysis.history.totals import Loss, Query, Total, actor, grouped, moves, real, total
from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.analysis.move_terms import route_of
from priority_operator.analysis.simulation.baseline import Baseline
from priority_operator.cli.plugin import adoption_report, forecast_report, room_report
from priority_operator.cli.plugin.bars import COLOURS, Legend
from priority_operator.cli.plugin.history_report import headline, remarks
from priority_operator.cli.plugin.node_losses import LossOutcome, lose_in_turn, zones_of
from priority_operator.cli.plugin.terminal import inert, short_time
from priority_operator.planner.reasons import abridged, counted, timestamp
from priority_operator.policy.record import Preemption

_RECENT = 50  # preemptions shown; `history` has the rest
_OPEN_ROWS = 5  # a longer table starts folded
_MOST_ROWS = 200  # in one table, so that the page stays small enough to mail
_BADGES = {"yes": "Survives", "unsure": "Unsure", "no": "Does not survive"}


def page(
    inventory: Inventory,
    shares: list[Capacity],
    rooms: list[Room],
    findings: list[Finding],
    namespace: str,
    now: float,
) -> str:
    baseline, query, legend = Baseline(inventory, inventory.cluster, now), Query(namespace), Legend(shares)
    zones = zones_of(baseline)
    outcomes = lose_in_turn(baseline, zones, namespace=namespace)
    records = query.select(inventory.cluster.preemptions.values())
    losses = query.losses(records)
    return Template(files(__package__).joinpath("audit.html").read_text("utf-8")).substitute(
        when=_text(timestamp(now) + f", namespace {namespace}" * bool(namespace)),
        verdict=_verdict(outcomes, losses, findings),
        zones="".join(_zone(name, len(zones[name]), each) for name, each in outcomes.items())
        or "<p>No node has a zone label.</p>",
        lost_work=_lost_work(losses),
        adoption="".join(map(_adoption, comparisons(query.made_for(records)))),
        findings="".join(_findings(*key, group) for key, group in by_fix(findings).items()) or "<p>None.</p>",
        legend=_legend(legend.labels),
        pools=_pools(shares, legend),
        room=_room(rooms),
        preemptions=_preemptions(query, records),
    )


def _verdict(outcomes: dict[str, LossOutcome], losses: list[Loss], findings: list[Finding]) -> str:
    zones = {
        answer: tuple(name for name, each in outcomes.items() if each.answer == answer) for answer in _BADGES
    }
    if zones["no"]:
        level, survival = "no", f"Not every workload survives the loss of zone {' or '.join(zones['no'])}."
    elif zones["unsure"] or not outcomes:
        level, survival = "unsure", "It is unsure whether every workload survives the loss of a zone."
    else:
        level, survival = "yes", "Every workload survives the loss of any one zone."
    rest = (
        f"On record: {headline(losses)} {counted(len(findings), 'finding') if findings else 'No findings'}."
    )
    return f'<div class="verdict {level}"><strong>{_text(survival)}</strong><p>{_text(rest)}</p></div>'


def _zone(name: str, nodes: int, outcome: LossOutcome) -> str:
    harmed = sorted(outcome.harmed, key=lambda each: -each.priority)
    summary = f"{forecast_report.evictions(outcome.evictions)}."
    if outcome.moves.most:
        summary += f" {forecast_report.moves(outcome.moves)}."
    if harmed:
        summary += f" The highest priority at risk is {harmed[0].priority}."
    rows = [
        (each.workload, each.priority, each.verdict, f"{each.running} of {each.wanted}", each.why)
        for each in harmed
    ]
    badge = f'<b class="badge {outcome.answer}">{_BADGES[outcome.answer]}</b>'
    details = _folded(
        counted(len(rows), "workload"),
        len(rows),
        _table(("Workload", "Priority", "Outcome", "Running", "Why"), rows),
    )
    return f"<h3>{_text(name)} <small>{counted(nodes, 'node')}</small> {badge}</h3><p>{summary}</p>{details}"


def _lost_work(losses: list[Loss]) -> str:
    # A pod whose replacement started first has lost nothing.
    told = [f"<p>{_text(each)}</p>" for each in remarks(losses)]
    if not (evictions := [each for each in real(losses) if not each.victim.starts_first]):
        return "".join(["<p>No eviction is on record.</p>", *told])
    by_namespace = {name: total(each) for (name,), each in grouped(evictions, "namespace").items()}
    ranked = sorted(by_namespace, key=lambda name: -by_namespace[name].lost_work)
    colour = {name: min(place, len(COLOURS) - 1) for place, name in enumerate(ranked)}
    days = grouped(evictions, "day")
    most = max(total(each).lost_work for each in days.values()) or 1
    bars = []
    for (day,), members in days.items():
        parts = sorted(
            (colour[name], name, total(each).lost_work)
            for (name,), each in grouped(members, "namespace").items()
        )
        bands = [(work / most, index, f"{name}: {work:.2f}") for index, name, work in parts]
        bars.append(_bar(day, bands, f"{total(members).lost_work:.2f}"))
    labels = [f"{name}: {by_namespace[name].lost_work:.2f} ({_pods(by_namespace[name])})" for name in ranked]
    if len(labels) > len(COLOURS):
        labels[len(COLOURS) - 1 :] = [f"{len(labels) - len(COLOURS) + 1} other namespaces"]
    return "".join([*told, _legend(labels), *bars])


def _pods(cost: Total) -> str:
    if not cost.moved:
        return counted(cost.victims, "pod")
    return f"{counted(cost.victims, 'pod')} evicted, {cost.moved:,} moved by eviction"


def _adoption(found: Comparison) -> str:
    told, rows = " ".join(("It", *adoption_report.sentences(found))), adoption_report.rows(found)
    heading = f"<h2>{_text(adoption_report.title(found))}</h2>"
    return f"{heading}<p>{_text(told)}</p>{_table(adoption_report.HEADER, rows)}"


def _findings(rule: str, fix: str, group: list[Finding]) -> str:
    items = "".join(f"<li><b>{_text(each.place)}</b>: {_text(each.message)}</li>" for each in group)
    listed = _folded(counted(len(group), "object"), len(group), f"<ul>{items}</ul>")
    return f"<h3>{_text(rule)} <small>Fix: {_text(fix)}</small></h3>{listed}"


def _pools(shares: list[Capacity], legend: Legend) -> str:
    def bar(each: Capacity) -> str:
        bands = [
            (band.share, legend.index[band.priority], f"{band.priority}: {band.share:.1%}")
            for band in each.bands
        ]
        return _bar(each.resource, bands, f"{sum(band.share for band in each.bands):.0%}")

    return "".join(
        f"<h3>{_text(pool)} <small>{counted(nodes, 'node')}</small></h3>{''.join(map(bar, rows))}"
        for (pool, nodes), rows in groupby(shares, lambda each: (each.pool, each.nodes))
    )


def _room(rooms: list[Room]) -> str:
    if not rooms:
        return "<p>No node is in service.</p>"
    return (
        f"<p>{_text(room_report.caption(rooms))}</p>{_table(room_report.HEADER, room_report.rows_of(rooms))}"
    )


def _preemptions(query: Query, records: list[Preemption]) -> str:
    rows = []
    for record in reversed(records[-_RECENT:]):
        losses = query.losses([record])
        victims = (
            abridged(
                tuple(each.key + " (broke a PDB)" * each.broke_pdb for _, each in losses if not each.move)
            )
            or "none"
        )
        moved = abridged(tuple(route_of(each) for _, each in moves(losses))) or "none"
        who = (short_time(record.time), actor(record), record.spec.preemptor.key)
        rows.append((*who, victims, moved, f"{total(losses).lost_work:.2f}", record.status.outcome))
    header = ("Time (UTC)", "By", "For", "Evicted", "Moved", "Node-hours lost", "Outcome")
    without = () if moves(query.losses(records[-_RECENT:])) else ("Moved",)
    return _table(header, rows, without) or "<p>None.</p>"


def _text(value: object) -> str:
    return escape(inert(value))


def _folded(summary: str, count: int, body: str) -> str:
    return body if count <= _OPEN_ROWS else f"<details><summary>{summary}</summary>{body}</details>"


def _legend(labels: list[str]) -> str:
    keys = (
        f'<li><i style="background:{colour}"></i>{_text(label)}</li>'
        for colour, label in zip(COLOURS, labels, strict=False)
    )
    return f'<ul class="legend">{"".join(keys)}</ul>'


def _bar(label: str, bands: Iterable[tuple[float, int, str]], figure: str) -> str:
    spans = "".join(
        f'<span style="width:{share:.2%};background:{COLOURS[colour]}" title="{_text(title)}"></span>'
        for share, colour, title in bands
    )
    cells = f'<span>{_text(label)}</span><div class="bar">{spans}</div><span>{figure}</span>'
    return f'<div class="row">{cells}</div>'


def _table(header: tuple[str, ...], rows: Sequence[tuple[object, ...]], without: tuple[str, ...] = ()) -> str:
    """On a narrow screen a row becomes a card, so each cell carries its column's name."""

    def row(cells: tuple[object, ...]) -> str:
        named = (each for each in zip(header, cells, strict=True) if each[0] not in without)
        return (
            "<tr>" + "".join(f'<td data-name="{name}">{_text(cell)}</td>' for name, cell in named) + "</tr>"
        )

    head = "".join(f"<th>{name}</th>" for name in header if name not in without)
    more = f"<p>And {len(rows) - _MOST_ROWS:,} more.</p>" * (len(rows) > _MOST_ROWS)
    return (
        f"<table><thead><tr>{head}</tr></thead>{''.join(map(row, rows[:_MOST_ROWS]))}</table>{more}"
        * bool(rows)
    )
