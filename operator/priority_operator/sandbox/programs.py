"""The control plane's programs: from a folder that the user names, or fetched from conda-forge once."""

import asyncio
import fcntl
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

VERSIONS = ("1.30", "1.31", "1.32", "1.33", "1.34")  # those that conda-forge has
FOLDER_VARIABLE = "PRIORITY_SANDBOX_PROGRAMS"
_NEEDED = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")


class SandboxError(Exception):
    """The sandbox could not be set up; the message says why."""


def default_version() -> str:
    return own_version() or os.environ.get("PRIORITY_SANDBOX_VERSION", VERSIONS[-1])


def own_version() -> str | None:
    """The minor version in the user's folder of programs, if there is one. It wins over any other."""
    if not (folder := _own_folder()):
        return None
    server = folder / "kube-apiserver"
    try:
        said = subprocess.run([server, "--version"], capture_output=True, text=True).stdout
    except OSError as error:
        raise SandboxError(f"{server} does not run on this machine: {error.strerror}") from error
    if not (found := re.search(r"\bv([0-9]+\.[0-9]+)", said)):
        raise SandboxError(f"{server} --version names no version")
    return found[1]


def _own_folder() -> Path | None:
    if not (named := os.environ.get(FOLDER_VARIABLE)):
        return None
    folder = Path(named).expanduser().absolute()
    if missing := [name for name in _NEEDED if not os.access(folder / name, os.X_OK)]:
        raise SandboxError(f"{FOLDER_VARIABLE} names {folder}, which has no executable {', '.join(missing)}")
    return folder


def kubernetes_programs(version: str) -> Path:
    """The folder with kubectl and the three servers of this Kubernetes version."""
    return _own_folder() or programs(f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")


def etcd_beside(folder: Path) -> Path:
    """Kubernetes' own release archives hold no etcd."""
    return (folder if (folder / "etcd").exists() else programs("etcd")) / "etcd"


def cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "priority-operator"
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def programs(*specs: str) -> Path:
    """The `bin` folder of an environment that holds these conda-forge packages."""
    cache = cache_folder()
    prefix = cache / specs[0].replace("=", "-")
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Fetching {', '.join(specs)} from conda-forge into {prefix}", file=sys.stderr)
            # A thread of its own, because the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(specs, prefix, cache)).result()
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(specs: tuple[str, ...], prefix: Path, cache: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise SandboxError("the sandbox needs py-rattler: install this package with [sandbox]") from error
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty()
        )
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(f"could not fetch {specs[0]} from conda-forge: {error}") from error
