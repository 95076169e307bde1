"""Evaluates CEL device selectors. Tenants write them, so only `selector_process` may import this."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from priority_operator.model.devices.attributes import Attribute, Properties
from priority_operator.model.devices.cel_library import ENVIRONMENT, quantity, semver

_LONGEST_ERROR = 120  # characters; it has to fit in an Event beside other obstacles
_DOMAIN = r"""(attributes|capacity)\[["']([\w.-]+)["']\]"""
_READ = re.compile(rf"""\bdevice\.(?:driver\b|{_DOMAIN}(?:\.\??(\w+)\b(?!\s*\()|\[\??["'](\w+)["']\]))""")


class SelectorError(Exception):
    """The message is for the owner of the claim."""


class Selector:
    def __init__(self, expression: str) -> None:
        try:
            self._program = ENVIRONMENT.compile(expression)
        except RuntimeError as error:
            raise SelectorError(_first_line(error)) from None
        self._domains = re.findall(_DOMAIN, expression)
        # Where it plainly reads only some fields, devices that agree on these share one evaluation.
        self._reads = [
            (part == "capacity", f"{domain}/{name or quoted}")
            for part, domain, name, quoted in _READ.findall(expression)
            if part
        ]
        self._reads_anything = bool(re.search(r"(?<!\w)device\b", _READ.sub("", expression)))
        self._answers: dict[Hashable, bool | str] = {}

    def answer(self, device: Properties) -> bool | str:
        """Whether it selects the device, or else the error that it ends in."""
        if self._reads_anything:
            return self._evaluate(device)
        values = (device.attributes, device.capacity)
        key = device.driver, *[values[is_capacity].get(name) for is_capacity, name in self._reads]
        if (answer := self._answers.get(key)) is None:
            answer = self._answers[key] = self._evaluate(device)
        return answer

    def _evaluate(self, device: Properties) -> bool | str:
        try:
            fields = _fields(device)
            answer = self._program.eval(data={"device": fields}).value()
            if not isinstance(answer, bool):  # Kubernetes gives an empty map for an unknown domain
                for part, domain in self._domains:
                    fields[part].setdefault(domain, {})
                answer = self._program.eval(data={"device": fields}).value()
        except (RuntimeError, ValueError) as error:
            return _first_line(error)
        return answer if isinstance(answer, bool) else _first_line(answer) or "its result is not a boolean"


def select(selectors: Sequence[Selector], devices: Sequence[Properties]) -> tuple[int, int, str]:
    """The bits of the devices that all of them select, those on which one fails, and the first error.

    As in the scheduler, a selector sees only the devices that those before it have selected.
    """
    selected = failed = 0
    error = ""
    for index, device in enumerate(devices):
        for selector in selectors:
            if (answer := selector.answer(device)) is not True:
                if answer:
                    failed, error = failed | 1 << index, error or answer
                break
        else:
            selected |= 1 << index
    return selected, failed, error


def _fields(device: Properties) -> dict[str, Any]:
    fields: dict[str, Any] = {"driver": device.driver, "attributes": {}, "capacity": {}}
    for part, values in (
        ("attributes", {name: _cel_value(each) for name, each in device.attributes.items()}),
        ("capacity", {name: quantity(each) for name, each in device.capacity.items()}),
    ):
        for name, value in values.items():
            domain, _, own = name.partition("/")
            fields[part].setdefault(domain, {})[own] = value
    return fields


def _cel_value(attribute: Attribute) -> object:
    if attribute.version is not None:
        return semver(attribute.version)
    for value in (attribute.string, attribute.number, attribute.flag):
        if value is not None:
            return value
    return [*attribute.numbers, *attribute.flags, *attribute.strings, *map(semver, attribute.versions)]


def _first_line(error: object) -> str:
    """Without the library's status codes."""
    line = str(error).partition("\n")[0]
    return re.sub(r"^(?:[A-Z_]+: )*(?:<input>:\d+:\d+: )?", "", line)[:_LONGEST_ERROR]
