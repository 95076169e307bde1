"""The proxy that kubectl takes from the environment. Go's rules differ from those of urllib and aiohttp."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_from_environment(server: str) -> str | None:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = _variable(f"{url.scheme}_proxy")
    exceptions = ("127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(","))
    if not proxy or host == "localhost" or any(_covers(each.strip(), host, port) for each in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a network, or an address or domain with an optional port."""
    if entry == "*":
        return True
    name, colon, only_port = entry.rpartition(":")
    if not colon or (":" in name and not name.startswith("[")):  # no port, or a bare IPv6 address
        name, only_port = entry, str(port)
    if only_port != str(port):
        return False
    try:
        address = ip_address(host)
    except ValueError:
        domain = name.removeprefix("*") if name.startswith("*.") else name
        return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
    with suppress(ValueError):
        return address in ip_network(name.strip("[]"), strict=False)
    return False
