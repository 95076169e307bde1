"""Requested capacity by priority: as bars in the terminal, and as a page."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from string import Template

from rich.console import Console
from rich.text import Text

from priority_operator.analysis.capacity import Capacity
from priority_operator.analysis.findings import Finding
from priority_operator.analysis.history import actor
from priority_operator.cli.plugin.terminal import inert
from priority_operator.planner.reasons import abridged, counted, timestamp
from priority_operator.policy.record import Preemption

# From the highest priority to the lowest. The glyphs tell bands apart where there is no colour.
_COLOURS = ("#7b2d8e", "#c0392b", "#e67e22", "#d4b106", "#3a9d5d", "#2b8fb5", "#5560c4", "#8a8f98")
_GLYPHS = "█▓▒░#=+:"
_BAR = 50
_RECENT = 50


class _Legend:
    """Priorities beyond the number of colours share the last one."""

    def __init__(self, shares: list[Capacity]) -> None:
        classes: defaultdict[int, set[str]] = defaultdict(set)
        for band in (band for each in shares for band in each.bands):
            classes[band.priority].update(band.classes)
        ordered = sorted(classes, reverse=True)
        self.index = {priority: min(place, len(_COLOURS) - 1) for place, priority in enumerate(ordered)}
        self.labels = [
            f"{each} ({abridged(tuple(sorted(classes[each])))})" for each in ordered[: len(_COLOURS)]
        ]
        if len(ordered) > len(_COLOURS):
            self.labels[-1] = f"{ordered[len(_COLOURS) - 1]} and below"


def draw(shares: list[Capacity]) -> None:
    if not shares:
        return
    console, legend = Console(soft_wrap=True), _Legend(shares)
    console.print(Text(f"Requested capacity by priority, on {counted(shares[0].nodes, 'node')}", "bold"))
    width = max(len(each.resource) for each in shares)
    for each in shares:
        line, total, drawn = Text(f"  {inert(each.resource):{width}}  "), 0.0, 0
        for band in each.bands:
            total += band.share
            index, end = legend.index[band.priority], round(min(1, total) * _BAR)
            line.append(_GLYPHS[index] * (end - drawn), _COLOURS[index])
            drawn = end
        console.print(line.append("·" * (_BAR - drawn), "dim").append(f" {total:4.0%}"))
    for index, label in enumerate(legend.labels):
        console.print(Text.assemble("  ", (_GLYPHS[index], _COLOURS[index]), f" {inert(label)}"))
    console.print()


def page(shares: list[Capacity], findings: list[Finding], records: list[Preemption], now: float) -> str:
    legend = _Legend(shares)

    def bar(each: Capacity) -> str:
        bands = "".join(
            f'<span style="width:{band.share:.2%};background:{_COLOURS[legend.index[band.priority]]}" '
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
        f'<li><i style="background:{_COLOURS[index]}"></i>{escape(label)}</li>'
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
