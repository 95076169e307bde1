"""Reads the files, folders and standard input that a command is given."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from priority_operator.analysis.inputs.documents import Map, RepeatedKey, Unreadable, decoded, read_objects
from priority_operator.cli.plugin.options import Failure

MANIFEST_LIMIT = 64 * 2**20  # bytes in one file; the largest rendered charts have a few million
_CHUNK = 4 * 2**20  # bytes read at once, so that an endless pipe is cut off near the limit
STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")


def expand(paths: list[str]) -> Iterator[str]:
    """Folders are searched at any depth, but for hidden ones and Helm charts' unrendered templates."""
    for path in dict.fromkeys(paths):
        if path == STDIN or not Path(path).is_dir():
            yield path
            continue
        for folder, subfolders, names in os.walk(path):
            skipped = ("templates",) if "Chart.yaml" in names else ()
            subfolders[:] = sorted(
                each for each in subfolders if not each.startswith(".") and each not in skipped
            )
            yield from (str(Path(folder, name)) for name in sorted(names) if name.lower().endswith(_SUFFIXES))


def read_bytes(path: str, limit: int = MANIFEST_LIMIT) -> bytes:
    chunks, size = [], 0
    try:
        with sys.stdin.buffer if path == STDIN else Path(path).open("rb") as file:
            while chunk := file.read(_CHUNK):
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise Failure(f"{path} is larger than the limit of {limit // 2**20:,} MiB")
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None
    return b"".join(chunks)


def objects_in(path: str, data: bytes) -> Iterator[Map]:
    try:
        for each in read_objects(decoded(data), strict=True):
            if isinstance(each, Unreadable):
                raise each
            yield each
    except RepeatedKey as error:
        raise Failure(f"{path}:{error.line}: {error}; {error.fix}") from None
    except Unreadable as error:
        raise Failure(f"{path}:{error.line}: {error}") from None
