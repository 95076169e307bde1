"""Finds Prometheus's promtool. conda-forge has none, so Debian's is unpacked into the cache, without root."""

import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

from priority_operator.sandbox.programs import programs


def promtool():
    if found := shutil.which("promtool"):
        return Path(found)
    cached = programs("kubernetes-helm").parents[1] / "promtool"
    with cached.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cached.exists():
            _fetch(cached)
    return cached


def _fetch(target):
    assert shutil.which("apt-get"), "put promtool on PATH: it comes with Prometheus"
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        folder = Path(name)
        (folder / "lists" / "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
        subprocess.run([*apt, "update"], check=True)
        # Up to Debian 12 it is in the server's package.
        if subprocess.run([*apt, "download", "promtool"], cwd=folder, capture_output=True).returncode:
            subprocess.run([*apt, "download", "prometheus"], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True)
        (folder / "usr/bin/promtool").rename(target)
