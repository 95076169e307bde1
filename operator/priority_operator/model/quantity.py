"""Kubernetes quantities as exact integers."""

import math
import re
from collections.abc import Mapping
from decimal import ROUND_UP, Context
from fractions import Fraction
from functools import lru_cache

from priority_operator.model.names import shortened

Quantity = str | int | float

# 4Ei. Kubernetes counts in an int64, and this leaves room in one for the difference of two amounts.
LARGEST = 2**62
_MOST_MILLIS = 1000 * LARGEST
USUAL_LENGTH = 32  # characters; a longer quantity is not cached
_CACHED = 8192  # distinct quantities, which take about 1 MiB
# The API server accepts a number of a million digits. Far fewer tell apart all amounts up to LARGEST.
_PRECISION = Context(prec=64, rounding=ROUND_UP, Emin=-99, Emax=99, traps=[])

_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_SPELLING = re.compile(rf"({_NUMBER})(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]))?")
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{suffix + "i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}


def millis(quantity: Quantity) -> int:
    """Thousandths, rounded up, which is how the API server stores a resource."""
    if isinstance(quantity, str) and len(quantity) > USUAL_LENGTH:
        return _millis.__wrapped__(quantity)
    return _millis(quantity)


@lru_cache(maxsize=_CACHED)
def _millis(quantity: Quantity) -> int:
    return max(-_MOST_MILLIS, min(_MOST_MILLIS, math.ceil(exact(quantity) * 1000)))


def exact(quantity: Quantity) -> Fraction:
    match = _SPELLING.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{shortened(str(quantity))!r} is not a quantity")
    number, exponent, suffix = match.groups()
    rounded = _PRECISION.create_decimal(f"{number}e{exponent or 0}")
    finite = rounded if rounded.is_finite() else _PRECISION.next_toward(rounded, 0)
    return Fraction(finite) * _SCALES[suffix]


def all_millis(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: millis(quantity) for resource, quantity in quantities.items()}


def scheduler_units(amounts: Mapping[str, int]) -> dict[str, int]:
    """CPU stays in thousandths; the rest is rounded up to whole units, once, after summing."""
    return {
        resource: min(LARGEST, amount if resource == "cpu" else -(-amount // 1000))
        for resource, amount in amounts.items()
        if amount > 0
    }
