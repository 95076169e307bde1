"""Output. Text from files and clusters is never read as markup or as control codes."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from priority_operator.cli.plugin.options import Format

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(*lines: str) -> None:
    sys.stdout.write("".join(f"{inert(line)}\n" for line in lines))


def note(text: str, level: str = "note") -> None:
    print(f"{level}: {inert(text)}", file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In kubectl's style: plain, aligned, and never wrapped."""
    cells = [list(header), *([inert(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say(*("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def dump(data: object, form: Format) -> None:
    if form is Format.yaml:
        sys.stdout.buffer.write(msgspec.yaml.encode(data))
    else:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(data)) + b"\n")


@contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda detail: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(doing) as status:
        yield lambda detail: status.update(Text(f"{doing}: {inert(detail)}"))
