"""Text from tenants that we keep as a name. The API server lets some of it run to a megabyte."""

from hashlib import blake2b

NAME_LIMIT = 63 + 1 + 253  # characters in "Kind/name" for any object that can exist
_DIGEST_BYTES = 16  # too many for anyone to find two names that share a digest


def shortened(text: str, limit: int = NAME_LIMIT) -> str:
    """Text past the limit is cut and ends in a digest, so that distinct names stay distinct."""
    if len(text) <= limit:
        return text
    digest = blake2b(text.encode(), digest_size=_DIGEST_BYTES).hexdigest()
    return f"{text[: limit - len(digest) - 1]}~{digest}"
