"""Which of a slice's devices some CEL selectors choose."""

import re
from collections import Counter
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from priority_operator.model.devices.slices import Attribute, Device, Slice

# In characters of the expression, times its loops' turns, times the devices that it can tell apart.
COST_LIMIT = 20_000_000
_REMEMBERED = 50_000
_MEMO_LIMIT = 64
_MOST_TURNS = 10_000  # the library's own limit for one evaluation
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(")
_DOMAIN = r"""(attributes|capacity)\[["']([\w.-]+)["']\]"""
_READ = re.compile(rf"""\bdevice\.(?:driver\b|{_DOMAIN}(?:\.\??(\w+)\b(?!\s*\()|\[\??["'](\w+)["']\]))""")


class SelectorError(Exception):
    pass


class Selection:
    """One pass over a cluster's slices, which pays for what has not been evaluated before."""

    def __init__(self) -> None:
        self._spent = Counter[_Selector]()

    def of(self, expressions: tuple[str, ...], devices: Slice) -> int:
        """Their bits. As in the scheduler, a selector sees only the devices that those before it chose."""
        if expressions not in devices.memo:
            chosen = list(enumerate(devices.devices))
            for selector in map(_selector, expressions):
                chosen = [each for each in chosen if self._chooses(selector, each[1])]
            if len(devices.memo) >= _MEMO_LIMIT:
                devices.memo.clear()
            return int(devices.memo.setdefault(expressions, sum(1 << index for index, _ in chosen)))
        return int(devices.memo[expressions])

    def _chooses(self, selector: _Selector, device: Device) -> bool:
        if selector.problem:
            raise SelectorError(selector.problem)
        if (answer := selector.answers.get(key := selector.key(device))) is None:
            self._spent[selector] += selector.cost
            if self._spent[selector] > COST_LIMIT:
                selector.problem = "it is too costly for this many devices"
                raise SelectorError(selector.problem)
            if len(selector.answers) >= _REMEMBERED:
                selector.answers.clear()
            answer = selector.answers[key] = selector.evaluate(device)
        if isinstance(answer, str):
            raise SelectorError(answer)
        return answer


class _Selector:
    def __init__(self, expression: str) -> None:
        from priority_operator.model.devices.cel_library import ENVIRONMENT

        self.answers: dict[Hashable, bool | str] = {}  # a string tells of an error
        self.problem = ""
        turns = max(32, len(expression) // 4) ** len(_LOOP.findall(expression))
        self.cost = len(expression) * min(turns, _MOST_TURNS)
        self._domains = re.findall(_DOMAIN, expression)
        # Where it plainly reads only some fields, devices that agree on these share one evaluation.
        self._reads = [
            (part == "capacity", f"{domain}/{name or quoted}")
            for part, domain, name, quoted in _READ.findall(expression)
            if part
        ]
        self._reads_anything = bool(re.search(r"(?<![\w.])device\b", _READ.sub("", expression)))
        try:
            self._program = ENVIRONMENT.compile(expression)
        except RuntimeError as error:
            self.problem = _first_line(error)

    def key(self, device: Device) -> Hashable:
        if self._reads_anything:
            return device.driver, *device.attributes.items(), *device.capacity.items()
        values = (device.attributes, device.capacity)
        return device.driver, *[values[is_capacity].get(name) for is_capacity, name in self._reads]

    def evaluate(self, device: Device) -> bool | str:
        try:
            fields = _fields(device)
            answer = self._program.eval(data={"device": fields}).value()
            if not isinstance(answer, bool):  # Kubernetes gives an empty map for an unknown domain
                for part, domain in self._domains:
                    fields[part].setdefault(domain, {})
                answer = self._program.eval(data={"device": fields}).value()
        except (RuntimeError, ValueError) as error:
            return _first_line(error)
        return answer if isinstance(answer, bool) else _first_line(answer)


@lru_cache(maxsize=256)
def _selector(expression: str) -> _Selector:
    return _Selector(expression)


def _fields(device: Device) -> dict[str, Any]:
    from priority_operator.model.devices.cel_library import quantity, semver

    def plain(value: Attribute) -> object:
        if value.version is not None:
            return semver(value.version)
        return next((each for each in (value.string, value.number, value.flag) if each is not None), None)

    fields: dict[str, Any] = {"driver": device.driver, "attributes": {}, "capacity": {}}
    for part, values in (
        ("attributes", {name: plain(each) for name, each in device.attributes.items()}),
        ("capacity", {name: quantity(each) for name, each in device.capacity.items()}),
    ):
        for name, value in values.items():
            domain, _, own = name.partition("/")
            fields[part].setdefault(domain, {})[own] = value
    return fields


def _first_line(error: object) -> str:
    """Without the library's status codes, and short enough for an Event."""
    return re.sub(r"^(?:[A-Z_]+: )*(?:<input>:\d+:\d+: )?", "", str(error).partition("\n")[0])[:120]
