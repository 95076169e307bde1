"""Requested capacity by priority: as bars in the terminal, and as a page."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from string import Template

from priority_operator.analysis.capacity import Capacity
from priority_operator.analysis.findings import Finding
from priority_operator.analysis.history import actor
from priority_operator.cli.plugin.bars import COLOURS, Legend
from priority_operator.planner.reasons import abridged, counted, timestamp
from priority_operator.policy.record import Preemption

_RECENT = 50


def page(shares: list[Capacity], findings: list[Finding], records: list[Preemption], now: float) -> str:
    legend = Legend(shares)

    def bar(each: Capacity) -> str:
        bands = "".join(
            f'<span style="width:{band.share:.2%};background:{COLOURS[legend.index[band.priority]]}" '
            f'title="{escape(f"{band.priority}: {band.share:.1%}")}"></span>'
            for band in each.bands
        )
        total = sum(band.share for band in each.bands)
        cells = f'<span>{escape(each.resource)}</span><div class="bar">{bands}</div><span>{total:.0%}</span>'
        return f'<div class="row">{cells}</div>'

    pools = [
        f"<h3>{escape(pool)} <small>{counted(nodes, 'node')}</small></h3>{''.join(map(bar, rows))}"
        for (pool, nodes), rows in groupby(shares, lambda each: (each.pool, each.nodes))
    ]
    keys = (
        f'<li><i style="background:{COLOURS[index]}"></i>{escape(label)}</li>'
        for index, label in enumerate(legend.labels)
    )
    problems = [
        (each.rule, f"{each.namespace}/{each.object}".lstrip("/"), each.message, each.fix)
        for each in findings
    ]
    recent = [
        (
            timestamp(each.time),
            actor(each),
            each.spec.preemptor.key,
            abridged(tuple(victim.key + " (broke a PDB)" * victim.broke_pdb for victim in each.spec.victims)),
            f"{each.spec.lost_work:.2f}",
            each.status.outcome,
        )
        for each in reversed(records[-_RECENT:])
    ]
    return Template(files(__package__).joinpath("audit.html").read_text("utf-8")).substitute(
        when=timestamp(now),
        legend="".join(keys),
        pools="".join(pools),
        findings=_table(("Rule", "Object", "Problem", "Fix"), problems),
        preemptions=_table(("Time", "By", "For", "Victims", "Node-hours lost", "Outcome"), recent),
    )


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    def row(cells: tuple[str, ...], tag: str = "td") -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row(header, 'th')}{''.join(map(row, rows))}</table>" if rows else "<p>None.</p>"
