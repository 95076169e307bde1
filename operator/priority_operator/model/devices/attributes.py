"""What a selector can see of a device."""

import msgspec
from msgspec import field

from priority_operator.model.quantity import Quantity
from priority_operator.model.wire import Wire


class Attribute(Wire, frozen=True, omit_defaults=True):
    """Exactly one field is set."""

    number: int | None = field(name="int", default=None)
    flag: bool | None = field(name="bool", default=None)
    string: str | None = None
    version: str | None = None
    numbers: tuple[int, ...] = field(name="ints", default=())
    flags: tuple[bool, ...] = field(name="bools", default=())
    strings: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    def each(self) -> list[Attribute]:
        """The items of a list, or else the one value."""
        if not (self.numbers or self.flags or self.strings or self.versions):
            return [self]
        return [
            *(Attribute(number=each) for each in self.numbers),
            *(Attribute(flag=each) for each in self.flags),
            *(Attribute(string=each) for each in self.strings),
            *(Attribute(version=each) for each in self.versions),
        ]


class Properties(msgspec.Struct, frozen=True, array_like=True, gc=False):
    driver: str
    attributes: dict[str, Attribute]  # by "domain/name", as is `capacity`
    capacity: dict[str, Quantity]
