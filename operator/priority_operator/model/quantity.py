"""Kubernetes quantities as exact integers."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

Quantity = str | int | float

# 4Ei. Kubernetes counts in an int64, and this leaves room in one for the difference of two amounts.
LARGEST = 2**62

_SPELLING = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]))?")
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{suffix + "i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=8192)
def millis(quantity: Quantity) -> int:
    """Thousandths, rounded up, which is how the API server stores a resource."""
    return math.ceil(exact(quantity) * 1000)


def exact(quantity: Quantity) -> Fraction:
    match = _SPELLING.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity")
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** max(-999, min(999, int(exponent))) if exponent else _SCALES[suffix]
    return Fraction(number) * scale


def all_millis(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: millis(quantity) for resource, quantity in quantities.items()}


def scheduler_units(amounts: Mapping[str, int]) -> dict[str, int]:
    """CPU stays in thousandths; the rest is rounded up to whole units, once, after summing."""
    return {
        resource: min(LARGEST, amount if resource == "cpu" else -(-amount // 1000))
        for resource, amount in amounts.items()
        if amount > 0
    }
