"""Amounts of a resource, as people write them."""

_BYTES = ("memory", "ephemeral-storage", "hugepages-")
_BINARY_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def in_words(resource: str, amount: int) -> str:
    """Takes the scheduler's units: thousandths of a CPU, bytes, or a count. Bytes are rounded down."""
    if resource == "cpu":
        return f"{amount / 1000:,.3f}".rstrip("0").rstrip(".")
    for unit, size in _BINARY_UNITS if resource.startswith(_BYTES) else ():
        if amount >= size:
            return f"{amount * 10 // size / 10:,.1f}".removesuffix(".0") + unit
    return f"{amount:,}"
