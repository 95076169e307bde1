"""Requested capacity by priority, as bars in the terminal."""

from collections import defaultdict
from itertools import groupby

from rich.console import Console
from rich.text import Text

from priority_operator.analysis.audit.capacity import ALL_NODES, Capacity
from priority_operator.cli.plugin.terminal import inert, width
from priority_operator.planner.reasons import abridged, counted

# From the highest priority to the lowest. The glyphs tell bands apart where there is no colour.
COLOURS = ("#7b2d8e", "#c0392b", "#e67e22", "#d4b106", "#3a9d5d", "#2b8fb5", "#5560c4", "#8a8f98")
_GLYPHS = "█▓▒░#=+:"
_LONGEST_BAR = 50  # characters, so that each stands for 2%
_SHORTEST_BAR = 10
_BESIDE_THE_BAR = 10  # characters, for the margins and the percentage


class Legend:
    """Priorities beyond the number of colours share the last one."""

    def __init__(self, shares: list[Capacity]) -> None:
        classes: defaultdict[int, set[str]] = defaultdict(set)
        for band in (band for each in shares for band in each.bands):
            classes[band.priority].update(band.classes)
        ordered = sorted(classes, reverse=True)
        self.index = {priority: min(place, len(COLOURS) - 1) for place, priority in enumerate(ordered)}
        self.labels = [
            f"{each} ({abridged(tuple(sorted(classes[each])))})" for each in ordered[: len(COLOURS)]
        ]
        if len(ordered) > len(COLOURS):
            self.labels[-1] = f"{ordered[len(COLOURS) - 1]} and below"


def draw(shares: list[Capacity]) -> None:
    if not shares:
        return
    console, legend = Console(width=width()), Legend(shares)
    names = max(len(each.resource) for each in shares)
    length = max(_SHORTEST_BAR, min(_LONGEST_BAR, width() - names - _BESIDE_THE_BAR))
    for (pool, nodes), rows in groupby(shares, lambda each: (each.pool, each.nodes)):
        title = "Requested capacity by priority" if pool == ALL_NODES else f"Pool {inert(pool)}"
        console.print(Text(f"{title}, on {counted(nodes, 'node')}", "bold"))
        for each in rows:
            line, total, drawn = Text(f"  {inert(each.resource):{names}}  "), 0.0, 0
            for band in each.bands:
                total += band.share
                index, end = legend.index[band.priority], round(min(1, total) * length)
                line.append(_GLYPHS[index] * (end - drawn), COLOURS[index])
                drawn = end
            console.print(line.append("·" * (length - drawn), "dim").append(f" {total:4.0%}"))
    for index, label in enumerate(legend.labels):
        console.print(Text.assemble("  ", (_GLYPHS[index], COLOURS[index]), f" {inert(label)}"))
