"""Reads YAML and JSON as kubectl does, and keeps each key's line.

kubectl's YAML is version 1.1 with its own numbers: `yes` is true, `1e9` a whole number and `1:30` text.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

NESTING_LIMIT = 100  # levels; the largest CRDs have about 40, and our readers recurse
ALIASED_VALUES_LIMIT = 200_000  # values that aliases expand to; nested ones could ask for billions
QUOTED_LENGTH = 63  # characters of a user's text that a message repeats: the longest namespace name

_WORDS: dict[str, bool | None] = {
    spelling: meaning
    for words, meaning in (("y yes on true", True), ("n no off false", False), ("null ~ ", None))
    for word in words.split(" ")
    for spelling in (word, word.capitalize(), word.upper())
}
_INTEGER = re.compile(r"([-+]?)(?:(0[xXbBoO][0-9a-fA-F]{1,64})|(0[0-7]{1,64})|([1-9][0-9]{0,63}|0))")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SEPARATOR = re.compile(r"^---[ \t]*(?:#.*)?\r?$", re.M)
_SURROGATE_PAIR = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w")
_NOT_BLANK = re.compile(r"\S")


class Map(dict[str, Any]):
    __slots__ = ("line", "lines")
    line: int
    lines: dict[str, int]

    def line_of(self, key: str) -> int:
        return self.lines.get(key, self.line)

    def child(self, key: str) -> Map:
        """The mapping under a key; an empty one if there is anything else."""
        value = self.get(key)
        return value if isinstance(value, Map) else _new_map(self.line_of(key))


class Unreadable(Exception):
    def __init__(self, why: str, line: int, text: str = "") -> None:
        super().__init__(why)
        self.line, self.text = line, text


class RepeatedKey(Unreadable):
    """kubectl lets the last one win, and so silently drops an object whose `---` is missing."""

    def __init__(self, key: str, line: int, first_line: int) -> None:
        super().__init__(f"{key[:QUOTED_LENGTH]} is set twice, first at line {first_line}", line)
        self.joins_documents = key in ("apiVersion", "kind")
        self.fix = "put a line with --- between the two objects" if self.joins_documents else "keep one"


def decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Unreadable("the text is not UTF-8", data.count(b"\n", 0, error.start) + 1) from None


def read_objects(text: str, strict: bool = False) -> Iterator[Map | Unreadable]:
    """Every Kubernetes object, with Lists unpacked. A broken document does not hide the ones after it.

    Other documents, such as Helm values, are skipped unless `strict`.
    """
    line, allowance = 1, [ALIASED_VALUES_LIMIT]
    for part in _parts(text):
        try:
            repeats: list[RepeatedKey] = []
            found = [each for whole in _parse(part, line, allowance, repeats) for each in _unpacked(whole)]
            objects = [each for each in found if _is_object(each)]
            if (strict and len(objects) < len(found)) or any(map(_is_bare_list, found)):
                start = line + part.count("\n", 0, len(part) - len(part.lstrip()))
                yield Unreadable("this is no Kubernetes object, with an apiVersion and a kind", start)
            if objects:
                yield from [each for each in repeats if each.joins_documents][:1] or repeats
            yield from objects
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            offset = mark.line if mark else part.encode().count(b"\n", 0, getattr(error, "position", 0))
            why = getattr(error, "problem", None) or str(error).splitlines()[0]
            yield Unreadable(why, line + offset, "".join(part.split("\n")[offset : offset + 1]))
        except Unreadable as error:
            yield error
        line += part.count("\n")


def _parts(text: str) -> list[str]:
    if not text.lstrip().startswith("{"):
        return _SEPARATOR.split(text)
    # JSON objects may simply follow one another. Each is then read as YAML, for the line numbers.
    parts, start, decoder = [], 0, json.JSONDecoder()
    try:
        while first := _NOT_BLANK.search(text, start):
            end = decoder.raw_decode(text, first.start())[1]
            part = text[start:end].replace("\t", " ")
            parts.append(_SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), part))
            start = end
    except ValueError, RecursionError:
        return _SEPARATOR.split(text)
    return parts


def _unpacked(document: Any) -> Iterator[Any]:
    if isinstance(document, Map) and str(document.get("kind")).endswith("List") and "items" in document:
        for item in document["items"] if isinstance(document["items"], list) else ():
            if isinstance(item, Map) and "kind" not in item:  # as in the API's own lists
                item.update(kind=document["kind"].removesuffix("List"), apiVersion=document.get("apiVersion"))
            yield from _unpacked(item)
    elif document is not None:
        yield document


def _is_object(value: Any) -> bool:
    """One of the three may be missing or misspelt."""
    return isinstance(value, Map) and len(value.keys() & {"apiVersion", "kind", "metadata"}) > 1


def _is_bare_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(_is_object, value))


def _new_map(line: int) -> Map:
    mapping = Map()
    mapping.line, mapping.lines = line, {}
    return mapping


def _parse(text: str, first_line: int, allowance: list[int], repeats: list[RepeatedKey]) -> Iterator[Any]:
    """Builds values straight from the parser's events, which is several times faster than `yaml.load`."""
    parser: Any = yaml.CBaseLoader(text)
    anchors: dict[str, tuple[Any, int]] = {}
    outer: list[tuple[Any, Any, str | None, int, dict[str, int]]] = []
    inner: Any = None  # the list or mapping being filled
    key: Any = None
    values = 0
    own: dict[str, int] = {}  # the line of each key that the mapping did not get by a merge
    while event := parser.get_event():
        kind, anchor, size = type(event), None, 1
        if kind is yaml.ScalarEvent:
            is_text = (
                event.style or event.tag == "tag:yaml.org,2002:str" or (key is None and type(inner) is Map)
            )
            value, anchor = event.value if is_text else _plain(event.value), event.anchor
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            line = first_line + event.start_mark.line
            if len(outer) >= NESTING_LIMIT:
                raise Unreadable(f"it is nested more than {NESTING_LIMIT} levels deep", line)
            outer.append((inner, key, event.anchor, values, own))
            own = {}
            inner, key = _new_map(line) if kind is yaml.MappingStartEvent else [], None
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = inner
            inner, key, anchor, values_before, own = outer.pop()
            size, values = values - values_before + 1, values_before
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise Unreadable(
                    f"the alias *{event.anchor} has no anchor", first_line + event.start_mark.line
                )
            value, size = anchors[event.anchor]
            allowance[0] -= size
            if allowance[0] < 0:
                why = f"its aliases expand to more than {ALIASED_VALUES_LIMIT:,} values"
                raise Unreadable(why, first_line + event.start_mark.line)
        else:
            continue
        values += size
        if anchor:
            anchors[anchor] = (value, size)
        if inner is None:
            yield value
        elif type(inner) is list:
            inner.append(value)
        elif key is None:
            key = value if type(value) is str else "?"
            line = first_line + event.start_mark.line
            if key in own and key != "<<":
                repeats.append(RepeatedKey(key, line, own[key]))
            inner.lines[key] = own[key] = line
        else:
            if key == "<<":
                _merge(inner, value)
            else:
                inner[key] = value
            key = None


def _merge(mapping: Map, sources: Any) -> None:
    for source in reversed(sources) if isinstance(sources, list) else [sources]:
        if isinstance(source, Map):
            mapping.update(source)
            mapping.lines.update(source.lines)


@lru_cache(maxsize=4096)
def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        try:
            return int(digits, 8 if match[3] else 0)
        except ValueError:
            return text
    if _FLOAT.fullmatch(digits):
        number = float(digits)
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return text
