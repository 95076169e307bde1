"""CEL as Kubernetes gives it to device selectors. Only the selector process imports it.

Quantities and versions travel as tagged bytes in one spelling, so that `==` compares their values.
"""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import cel_expr_python.cel as cel
from cel_expr_python.ext.ext_bindings import ExtBindings
from cel_expr_python.ext.ext_optional import ExtOptional
from cel_expr_python.ext.ext_strings import ExtStrings
from semver import Version

from priority_operator.model.quantity import Quantity, exact

_INT64 = range(-(2**63), 2**63)
_UINT64 = range(2**64)
_NANO = 10**9  # Kubernetes rounds a quantity away from zero to whole billionths
_NO_DIGITS = re.compile(r"[+-]?\.?(?![0-9.+-])")  # Kubernetes reads "Ki" as "0Ki"


def quantity(value: Quantity) -> bytes:
    text = str(value)
    if not text or text != text.strip():
        raise ValueError(f"{text!r} is not a quantity")
    if start := _NO_DIGITS.match(text):
        text = start[0] + "0" + text[start.end() :]
    amount = exact(text)
    size = Fraction(math.ceil(abs(amount) * _NANO), _NANO)
    if text.endswith("i"):  # only these are capped
        size = min(size, Fraction(_INT64[-1]))
    return _tagged(-size if amount < 0 else size)


def semver(text: str, normalize: bool = False) -> bytes:
    version = Version.parse(_normalized(text) if normalize else text)
    if any(each not in _UINT64 for each in (version.major, version.minor, version.patch)):
        raise ValueError(f"{text!r} has a number that is too large")
    return f"v{version.replace(build=None)}".encode()


def _normalized(text: str) -> str:
    """Without a "v" or leading zeros, and with all three numbers. A short version may have no suffix."""
    parts = text.removeprefix("v").split(".", 2)
    for index, part in enumerate(parts):
        if len(part) > 1:
            rest = part.lstrip("0")
            parts[index] = rest if rest[:1].isdigit() else f"0{rest}"
    if len(parts) < 3 and not parts[-1].isdigit():
        raise ValueError(f"{text!r} is not a version")
    return ".".join([*parts, "0", "0"][:3])


def _tagged(amount: Fraction) -> bytes:
    return f"q{amount}".encode()


def _signed(number: int) -> int:
    """As Kubernetes turns a version's unsigned number into CEL's integer."""
    return number if number in _INT64 else number - 2**64


def _amount(value: bytes | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else _untagged("q", value))


def _version(value: bytes) -> Version:
    return Version.parse(_untagged("v", value))


def _untagged(tag: str, value: bytes) -> str:
    if not value.startswith(tag.encode()):
        raise ValueError("a quantity and a version are mixed up")
    return value[1:].decode()


def _compare(one: bytes, other: bytes) -> int:
    if one.startswith(b"v"):
        return _version(one).compare(_version(other))
    return (_amount(one) > _amount(other)) - (_amount(one) < _amount(other))


def _integer(value: bytes) -> int:
    amount = _amount(value)
    if amount.denominator != 1 or int(amount) not in _INT64:
        raise ValueError("the quantity is not an integer")
    return int(amount)


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return test


_BOOL, _INT, _TEXT, _TAGGED = cel.Type.BOOL, cel.Type.INT, cel.Type.STRING, cel.Type.BYTES
# A name, its result, its body, and each list of parameters. A method's name begins with a dot.
_FUNCTIONS: list[tuple[str, cel.Type, Callable[..., Any], list[list[cel.Type]]]] = [
    ("quantity", _TAGGED, quantity, [[_TEXT]]),
    ("isQuantity", _BOOL, _succeeds(quantity), [[_TEXT]]),
    ("semver", _TAGGED, semver, [[_TEXT], [_TEXT, _BOOL]]),
    ("isSemver", _BOOL, _succeeds(semver), [[_TEXT], [_TEXT, _BOOL]]),
    ("sign", _INT, lambda one: _compare(one, b"q0"), [[_TAGGED]]),
    (".compareTo", _INT, _compare, [[_TAGGED, _TAGGED]]),
    (".isGreaterThan", _BOOL, lambda *both: _compare(*both) > 0, [[_TAGGED, _TAGGED]]),
    (".isLessThan", _BOOL, lambda *both: _compare(*both) < 0, [[_TAGGED, _TAGGED]]),
    (".isInteger", _BOOL, _succeeds(_integer), [[_TAGGED]]),
    (".asInteger", _INT, _integer, [[_TAGGED]]),
    (".asApproximateFloat", cel.Type.DOUBLE, lambda one: float(_amount(one)), [[_TAGGED]]),
    (".add", _TAGGED, lambda a, b: _tagged(_amount(a) + _amount(b)), [[_TAGGED, _TAGGED], [_TAGGED, _INT]]),
    (".sub", _TAGGED, lambda a, b: _tagged(_amount(a) - _amount(b)), [[_TAGGED, _TAGGED], [_TAGGED, _INT]]),
    (".major", _INT, lambda one: _signed(_version(one).major), [[_TAGGED]]),
    (".minor", _INT, lambda one: _signed(_version(one).minor), [[_TAGGED]]),
    (".patch", _INT, lambda one: _signed(_version(one).patch), [[_TAGGED]]),
]
ENVIRONMENT = cel.NewEnv(
    variables={"device": cel.Type.Map(_TEXT, cel.Type.DYN)},
    extensions=[ExtBindings(), ExtOptional(), ExtStrings()],
    functions=[
        cel.FunctionDecl(
            name.lstrip("."),
            [
                cel.Overload(f"{name}_{index}", result, parameters, name.startswith("."), body)
                for index, parameters in enumerate(overloads)
            ],
        )
        for name, result, body, overloads in _FUNCTIONS
    ],
)
