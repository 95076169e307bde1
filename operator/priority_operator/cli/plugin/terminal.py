"""Output. Text from files and clusters is never read as markup or as control codes."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import accumulate, chain, repeat
from textwrap import TextWrapper

import msgspec

from priority_operator.cli.plugin.options import Format

_GAP = 2  # spaces between a table's columns
_PIPED_WIDTH = 80  # columns, for output that goes to a file
_NARROWEST = 40  # columns; on a narrower terminal, wrapped lines read better than squeezed tables
_REDRAW_SECONDS = 0.1  # often enough to look alive, and rare enough to cost nothing
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(*lines: str) -> None:
    sys.stdout.write("".join(f"{inert(line)}\n" for line in lines))


def note(text: str, level: str = "note") -> None:
    print(f"{level}: {inert(text)}", file=sys.stderr)


def width() -> int:
    return max(_NARROWEST, shutil.get_terminal_size().columns) if sys.stdout.isatty() else _PIPED_WIDTH


def paragraph(text: str, indent: str = "", hanging: str = "") -> None:
    """Wraps between words. Only a name that is longer than a line is broken."""
    wrapper = TextWrapper(width(), indent, indent + hanging, break_on_hyphens=False)
    say(*wrapper.wrap(inert(text)))


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    notes: Iterable[str] = (),
    without: Container[str] = (),
) -> None:
    """In kubectl's style, with a row's note below it. `without` names columns to leave out.

    Names are never cut short. As in `df`, one that outgrows its column pushes the rest to the next line.
    """
    cells, room = [list(header), *([inert(cell) or "-" for cell in row] for row in rows)], width()
    cells = [[cell for cell, name in zip(row, header, strict=True) if name not in without] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while sum(widths) + _GAP * (len(widths) - 1) > room:
        widths[widths.index(max(widths))] -= 1
    starts = list(accumulate((each + _GAP for each in widths[:-1]), initial=0))
    for row, remark in zip(cells, chain([""], notes, repeat("")), strict=False):
        lines = [""]
        for cell, column in zip(row, starts, strict=True):
            start = max(0, min(column, room - len(cell)))
            if lines[-1] and len(lines[-1]) + _GAP > start:
                lines.append("")
            lines[-1] = lines[-1].ljust(start) + cell
        say(*(line[at : at + room] for line in lines for at in range(0, len(line), room)))
        paragraph(remark, "  ")


def short_time(seconds: float) -> str:
    return time.strftime("%m-%d %H:%M:%S", time.gmtime(seconds))


def dump(data: object, form: Format) -> None:
    text = (
        _as_yaml(data)
        if form is Format.yaml
        else f"{msgspec.json.format(msgspec.json.encode(data)).decode()}\n"
    )
    # What the encoders leave raw is inside double quotes, where both formats read this escape.
    escaped = _CONTROL.sub(lambda found: "\n" if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text)
    sys.stdout.buffer.write(escaped.encode())


def _as_yaml(data: object) -> str:
    import yaml

    class Dumper(yaml.CSafeDumper):
        pass

    def represent(dumper: Dumper, text: str) -> yaml.Node:
        style = '"' if _CONTROL.search(text.replace("\n", "")) else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent)
    plain = msgspec.to_builtins(data, builtin_types=(datetime,))
    return yaml.dump(plain, Dumper=Dumper, allow_unicode=True, sort_keys=False)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda detail: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    # Drawn on demand. Rich's own refresh thread can outlive this block, and `simulate` forks after it.
    spinner, drawn_at = Spinner("dots", doing), 0.0
    with Live(spinner, console=Console(stderr=True), auto_refresh=False, transient=True) as live:

        def show(detail: str) -> None:
            nonlocal drawn_at
            if time.monotonic() - drawn_at >= _REDRAW_SECONDS:
                drawn_at = time.monotonic()
                spinner.update(text=Text(f"{doing}: {inert(detail)}"))
                live.refresh()

        show("starting")
        yield show


def progress_bar[T](items: Iterable[T], total: int, doing: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)
