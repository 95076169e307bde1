"""What all API objects share. Structs name only the fields we read; msgspec skips the rest."""

import hashlib
from datetime import datetime

import msgspec

Labels = dict[str, str]


class Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """A part of an API object."""


class Meta(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    labels: Labels = {}
    deletion_timestamp: datetime | None = None

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


class Named(Wire, frozen=True):
    metadata: Meta = Meta()

    @property
    def key(self) -> str:
        return self.metadata.key

    @property
    def name(self) -> str:
        return self.metadata.name


def forget_labels(metadata: Meta) -> None:
    """For a tenant's object that is being decoded, and whose labels nothing reads."""
    if metadata.labels:
        msgspec.structs.force_setattr(metadata, "labels", {})


def derived_name(base: str, *parts: object) -> str:
    """A valid name of at most 51 characters: the start of `base`, and a digest of the parts."""
    return f"{base[:40].rstrip('.-')}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:10]}"


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
