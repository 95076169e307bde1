"""Chooses the cluster and the user as kubectl does. The Python client's own choice can be another cluster."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml

type Entry = dict[str, Any]

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_REFRESHED = ("id-token", "refresh-token")


class Choice(NamedTuple):
    context: str
    namespace: str
    cluster: Entry
    user: Entry
    user_name: str = ""


def kubeconfig_files(explicit: str) -> list[Path]:
    """`--kubeconfig` is one file, which must exist. Those in $KUBECONFIG need not."""
    if explicit:
        return [Path(explicit)]
    listed = os.environ.get("KUBECONFIG")
    paths = map(Path, filter(None, listed.split(os.pathsep))) if listed else [Path.home() / ".kube/config"]
    return [each for each in paths if each.exists()]


def choose(files: list[Path], context: str) -> Choice | None:
    """The first file to set a value wins. Without a context there is nothing to choose."""
    named: dict[tuple[str, str], Entry] = {}
    for file in files:
        config = yaml.safe_load(file.read_bytes()) or {}
        if not isinstance(config, dict):
            raise ValueError(f"{file} is not a kubeconfig")
        context = context or config.get("current-context") or ""
        named = _entries(config, file) | named
    if not context:
        return None
    if (chosen := named.get(("context", context))) is None:
        raise ValueError(f"there is no context {context}")
    cluster = named.get(("cluster", chosen.get("cluster", "")), {})
    user = named.get(("user", chosen.get("user", "")), {})
    if not cluster.get("server"):
        raise ValueError(f"context {context} has no cluster with a server")
    if "://" not in cluster["server"]:
        cluster["server"] = f"http://{cluster['server']}"
    # kubectl sends no credentials in the clear.
    identity = user if cluster["server"].startswith("https") else _impersonation(user)
    return Choice(context, chosen.get("namespace", ""), cluster, identity, chosen.get("user", ""))


def save_oidc_tokens(files: list[Path], choice: Choice) -> None:
    """A refresh token may work only once. Unless the new one is saved, kubectl's own login would end."""
    refreshed = choice.user["auth-provider"]["config"]
    for file in files:
        config = yaml.safe_load(file.read_bytes()) or {}
        for each in config.get("users") or ():
            if each["name"] == choice.user_name:
                stored = each["user"]["auth-provider"]["config"]
                stored |= {key: refreshed[key] for key in _REFRESHED if key in refreshed}
                file.write_text(yaml.safe_dump(config, sort_keys=False))
                return


def _impersonation(user: Entry) -> Entry:
    return {key: value for key, value in user.items() if key.partition("-")[0] == "as"}


def _entries(config: Entry, file: Path) -> dict[tuple[str, str], Entry]:
    entries: dict[tuple[str, str], Entry] = {}
    for kind in ("cluster", "user", "context"):
        for each in config.get(f"{kind}s") or ():
            if (kind, each["name"]) in entries:
                raise ValueError(f"{file} has two {kind}s named {each['name']}")
            entries[kind, each["name"]] = _resolved(each.get(kind) or {}, file.absolute().parent)
    return entries


def _resolved(entry: Entry, folder: Path) -> Entry:
    """Paths are relative to the file that holds them, and an empty field is a missing one."""
    entry = {key: str(folder / value) if key in _PATHS else value for key, value in entry.items() if value}
    if os.sep in entry.get("exec", {}).get("command", ""):
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry
